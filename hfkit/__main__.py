from hfkit.cli.main import main

main()
