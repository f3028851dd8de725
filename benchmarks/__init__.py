"""Speed, measured side by side with other stacks. `docs/performance.md` has the method and the results."""

import sonoguide  # noqa: F401  Switches ONNX Runtime's telemetry off before anything imports it.
