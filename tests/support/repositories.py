"""A GitOps repository with charts of several styles, and the real programs to render it."""

import os
import subprocess
from pathlib import Path
from textwrap import dedent, indent

import yaml

from tests.support.programs import program


def put_programs_on_path(monkeypatch):
    # Each run is short, so it is quicker without Go's collector and threads.
    monkeypatch.setenv("GOGC", "off")
    monkeypatch.setenv("GOMAXPROCS", "1")
    folders = [str(Path(program(name)).parent) for name in ("helm", "kustomize")]
    monkeypatch.setenv("PATH", os.pathsep.join([*folders, os.environ["PATH"]]))


def write(files):
    """Into the current folder, which becomes the git root."""
    Path(".git").mkdir(exist_ok=True)
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(dedent(text).lstrip("\n"))


def really_rendered(name, *arguments):
    """The objects that the program prints, by kind and name."""
    done = subprocess.run([program(name), *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    objects = (each for each in yaml.safe_load_all(done.stdout) if isinstance(each, dict))
    return {(each["kind"], each["metadata"]["name"]): each for each in objects}


def deployment(name, resources="", more=""):
    """`resources` are lines of the container, and `more` those after it."""
    own = indent(dedent(resources).strip("\n"), " " * 10)
    return f"""\
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {name}
spec:
  selector:
    matchLabels:
      app: {name}
  template:
    metadata:
      labels:
        app: {name}
    spec:
      containers:
        - name: app
          image: example.com/app:1
{own}
{more}"""


def chart(name, values, *templates, folder=None, metadata=""):
    folder = folder or f"charts/{name}"
    return {
        f"{folder}/Chart.yaml": f"apiVersion: v2\nname: {name}\nversion: 1.0.0\n{metadata}",
        f"{folder}/values.yaml": values,
        **{f"{folder}/templates/{n}.yaml": text for n, text in enumerate(templates)},
    }


def block(value):
    return f"resources:\n  {{{{- toYaml {value} | nindent 12 }}}}"


SIZES = "resources: {requests: {cpu: '1', memory: 1Gi}}"
WEB_CHART = chart(
    "web",
    """
    replicas: 1
    resources:
      requests:
        cpu: 500m
        memory: 1Gi
    """,
    deployment("{{ .Release.Name }}", block(".Values.resources")),
)
OVERLAYS = {
    "base/kustomization.yaml": "resources: [web.yaml]\n",
    "base/web.yaml": deployment("web", SIZES),
    "prod/kustomization.yaml": """
        # Production.
        namespace: shop
        resources:
          - ../base  # shared
        """,
    "staging/kustomization.yaml": "namespace: staging\nresources: [../base]\n",
}


def helm_release(more="", chart="./charts/web", source="GitRepository", name="web"):
    return f"""\
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata:
  name: {name}
  namespace: shop
spec:
  chart:
    spec:
      chart: {chart}
      sourceRef: {{kind: {source}, name: source}}
{indent(dedent(more).lstrip(chr(10)), "  ")}"""


def application(source, name="web", namespace="shop", key="source"):
    return f"""\
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: {name}
  namespace: argocd
spec:
  destination: {{namespace: {namespace}}}
  {key}:
{indent(dedent(source).lstrip(chr(10)), "    ")}
"""


def flux_kustomization(path, more="", name="apps"):
    return f"""\
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: {name}
  namespace: flux-system
spec:
  path: {path}
  sourceRef: {{kind: GitRepository, name: source}}
{indent(dedent(more).lstrip(chr(10)), "  ")}"""
