"""Charts, kustomizations, Flux and Argo CD objects, rendered by the real helm and kustomize."""
