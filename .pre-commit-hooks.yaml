- id: tonnage-audit
  name: tonnage audit
  description: Finds resource requests that are invalid, unusable or misleading.
  entry: tonnage audit --skip-unknown
  language: python
  types_or: [yaml, json]
  # One call for all files, so that an autoscaler is read together with its workload.
  require_serial: true
