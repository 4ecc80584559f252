# For `serve run serving/config.yaml` and `serve deploy serving/config.yaml`. As it stands it serves
# the models that `flowsift demo` leaves. docs/settings.md lists every key of `args`.
proxy_location: HeadOnly
http_options:
  host: 127.0.0.1  # any other address needs FLOWSIFT_TOKEN in the cluster's environment
  port: 8000
applications:
  - name: flowsift
    import_path: flowsift_serving.graph:build
    args:
      models:
        apps: $FLOWSIFT_HOME/demo/apps
        ddos: $FLOWSIFT_HOME/demo/ddos
      layout: together  # or split: each expert as its own autoscaled deployment
      limits: {body_mb: 256, rows: 200000, queue: 128}
