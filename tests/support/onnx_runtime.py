"""ONNX Runtime, with its reports to its makers turned off before it loads."""

import os


def onnx_scores(path):
    """A function from filter banks to the model's log-likelihoods."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return lambda banks: session.run(["log_likelihoods"], {"fbank": banks})[0]
