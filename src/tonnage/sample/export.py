"""Writes the sample's input files."""

import json
from pathlib import Path

import yaml

from tonnage.output_files.kinds import SAMPLE_FOLDER
from tonnage.output_files.transaction import FileContent, NewFile, make_folder, write_files
from tonnage.sample.dump import dump_object
from tonnage.sample.jobs import sample_jobs
from tonnage.sample.machines import catalog_csv
from tonnage.sample.manifests import manifest_objects
from tonnage.sample.usage import usage_frame

CLUSTER = "cluster.json"
MANIFESTS = "manifests.yaml"
USAGE = "usage.parquet"
CATALOG = "catalog.csv"
JOBS = "jobs.csv"


def write_sample(folder: Path, seed: int) -> None:
    manifests = yaml.safe_dump_all(manifest_objects(), sort_keys=False)
    contents: dict[str, FileContent] = {
        CLUSTER: json.dumps(dump_object(), indent=2) + "\n",
        MANIFESTS: f"# An invented shop, written by `tonnage demo`.\n{manifests}",
        CATALOG: catalog_csv(),
        JOBS: sample_jobs(seed).write_csv(),
        USAGE: usage_frame(seed).write_parquet,
    }
    make_folder(folder)
    write_files([NewFile(folder / name, SAMPLE_FOLDER.kind, contents[name]) for name in contents])
