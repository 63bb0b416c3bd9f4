"""Export of a classifier, tagger or embedding model to ONNX."""
