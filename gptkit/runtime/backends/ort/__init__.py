"""The model on ONNX Runtime: floats on the CPU, CUDA, CoreML, and any other provider."""
