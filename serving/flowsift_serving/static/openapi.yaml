openapi: 3.1.0
info: {title: flowsift, version: "1"}
security: [{}, {bearer: []}]
paths:
  /v1/models/{name}/classify:
    post:
      description: >-
        Labels every session or row of the body, in order. The body may be compressed with gzip or
        zstd. An Accept of text/csv or application/vnd.apache.arrow.stream changes the reply's form.
      parameters:
        - &name {name: name, in: path, required: true, schema: {type: string}, description: The model.}
        - {name: file, in: query, schema: {type: string}, description: Text for the reply's file column. Nothing is opened.}
        - {name: explain, in: query, schema: {type: boolean}, description: Add why each row got its label.}
        - {name: row, in: query, schema: {type: integer, minimum: 1}, description: Answer for this row alone.}
      requestBody:
        required: true
        content:
          application/vnd.tcpdump.pcap: {}
          text/csv: {}
          application/vnd.apache.parquet: {}
          application/vnd.apache.arrow.stream: {}
          application/octet-stream: {}
          application/json:
            schema:
              type: object
              required: [rows]
              properties: {rows: {type: array, items: {type: object}}}
      responses:
        "200":
          description: The rows that `flowsift classify` gives, and the version that made them.
          content:
            application/json:
              schema:
                type: object
                required: [model, version, rows]
                properties:
                  model: {type: string}
                  version: {type: string}
                  skipped_packets: {type: object, additionalProperties: {type: integer}}
                  warnings: {type: array, items: {type: string}, description: Faults of a capture.}
                  rows:
                    type: array
                    items:
                      type: object
                      required: [label, confidence, unknown, reason]
                      properties:
                        label: {type: string}
                        confidence: {type: [number, "null"]}
                        expert: {type: string}
                        unknown: {type: boolean}
                        reason: {type: string}
                        incident: {type: string, description: The vector of the flood that the flow is part of.}
                        strangeness: {type: [number, "null"]}
        "400":
          description: The body or a parameter cannot be used; `error` says why.
          content: &error
            application/json:
              schema: {type: object, required: [error], properties: {error: {type: string}}}
        "401": {description: The bearer token is missing or wrong., content: *error}
        "403": {description: "The server has no token, and the request is not local.", content: *error}
        "404": {description: No model has this name., content: *error}
        "408": {description: The body stopped arriving., content: *error}
        "413": {description: The body or its rows are past a limit., content: *error}
        "415": {description: The model does not take this Content-Type., content: *error}
        "503": {description: The server is full. Try again after Retry-After., content: *error}
  /v1/attacks:
    post:
      description: >-
        Finds the floods in a capture or log, with no model. It gives rules for each, and applies
        none. The body may be compressed, and Accept changes the reply's form, as for classify.
      parameters:
        - {name: file, in: query, schema: {type: string}, description: Text for the reply's file column. Nothing is opened.}
      requestBody:
        required: true
        content:
          application/vnd.tcpdump.pcap: {}
          application/octet-stream: {}
      responses:
        "200":
          description: The rows that `flowsift attacks` gives, one an incident.
          content:
            application/json:
              schema:
                type: object
                required: [rows, packets, skipped_packets, warnings]
                properties:
                  packets: {type: integer}
                  skipped_packets: {type: object, additionalProperties: {type: integer}}
                  warnings: {type: array, items: {type: string}}
                  rows:
                    type: array
                    items:
                      type: object
                      required: [target, start, end, vector, packets, bytes, peak_pps, peak_bps, sources, filter, flowspec, nftables]
        "400": {description: The body is not a sound capture or log., content: *error}
        "401": {description: The bearer token is missing or wrong., content: *error}
        "413": {description: The body is past the limit., content: *error}
        "415": {description: The Content-Type is neither a capture nor text., content: *error}
        "503": {description: The server is full. Try again after Retry-After., content: *error}
  /v1/models:
    get:
      description: Each model's name, version, classes, inputs and columns, and the server's limits.
      responses: {"200": {description: The models.}}
  /v1/models/{name}:
    get:
      description: One entry of that list.
      parameters: [*name]
      responses: {"200": {description: The model.}, "404": {description: No model has this name.}}
  /healthz:
    get:
      description: Has every model judge a made-up row. It needs no token.
      responses: {"200": {description: They all answered.}, "503": {description: One did not.}}
  /metrics:
    get:
      description: Requests, latency, rows by label and by expert, and unknown rows, for Prometheus.
      responses: {"200": {description: The metrics.}}
components:
  securitySchemes:
    bearer: {type: http, scheme: bearer}
