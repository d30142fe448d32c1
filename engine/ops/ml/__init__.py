"""The operators of ai.onnx.ml, which scikit-learn, XGBoost and LightGBM models are exported to.

Their specification leaves much open, above all for two classes. Exporters are written for ONNX Runtime, so these
kernels compute what it does.
"""

from passlens.engine.ops.ml import features, linear, trees  # noqa: F401
