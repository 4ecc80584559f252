# For `ray job submit --runtime-env jobs/runtime_env.yaml`, from the repository root. It ships this
# checkout's code and installs nothing: each node needs the dependencies, as the Dockerfile has them.
working_dir: .
py_modules: [platform/flowsift, serving/flowsift_serving]
excludes: [.git, .venv, /docs, /tests, /benchmarks]
env_vars:
  MLFLOW_DISABLE_TELEMETRY: "true"
