"""Size parsing and the measurement of available memory."""

import pytest

from hfkit import InputError
from hfkit.engine import memory


@pytest.mark.parametrize(
    ("size", "expected"),
    [
        ("2.5GB", 2.5e9),
        ("2.5gb", 2.5e9),
        ("2,5 gb", 2.5e9),
        ("1MiB", 2**20),
        ("800MiB", 800 * 2**20),
        ("8G", 8e9),
        (2_500_000_000, 2.5e9),
    ],
)
def test_parse_size_returns_bytes(size, expected):
    assert memory.parse_size(size) == expected


@pytest.mark.parametrize("size", ["", "2.5", "GB", "2.5XB", "-1GB", "infGB", "nanGB", -1, 2.5])
def test_parse_size_rejects_invalid_size(size):
    with pytest.raises(InputError, match=r"--max-memory takes a size with a unit.*2\.5GB"):
        memory.parse_size(size)


def test_get_available_memory_uses_the_lowest_enclosing_cgroup_limit(tmp_path, monkeypatch):
    (tmp_path / "job/step").mkdir(parents=True)
    (tmp_path / "cgroup").write_text("0::/job/step\n")
    for cgroup, limit in (("job", "3000"), ("job/step", "max")):
        (tmp_path / cgroup / "memory.max").write_text(limit)
        (tmp_path / cgroup / "memory.stat").write_text("anon 1000\nfile 1900\n")
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(memory, "_PROCESS_CGROUPS", tmp_path / "cgroup")

    assert memory.get_available_memory(None) == 2000
