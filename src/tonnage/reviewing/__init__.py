"""`review`: what a change to the manifests does to the cluster and its bill."""
