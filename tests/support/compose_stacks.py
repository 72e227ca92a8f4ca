"""Random stacks of Compose files, and what the real `docker compose config` makes of them."""

import json
import math
import random
import subprocess

from tests.support.programs import program
from tonnage import InputError
from tonnage.model.container import Unresolved
from tonnage.sources.manifests import read_cluster

SIZES = ["256m", "512M", "1g", "1.5G", "2gb", 268435456, "${MEMORY:-640m}", "${SIZE}", "$SIZE"]
CPUS = [0.25, '"0.5"', 1, 2.5, "${CPUS:-3}", "${EMPTY:-${CPUS-0.75}}"]
COUNTS = [0, 1, 2, 5, "${COUNT:-4}"]
ENV_LINES = [
    "MEMORY=3g",
    "MEMORY=",
    "export CPUS='1.5'",
    'COUNT="7" # at the peak',
    "COUNT: 6",
    "MEMORY=${SIZE}",
    "# MEMORY=9g",
    "COMPOSE_PROFILES=debug",
    "COMPOSE_PROJECT_NAME=from-env",
]


class Stack:
    """Writes the files. `arguments` is None where Compose is to find them by itself."""

    def __init__(self, folder, seed):
        self.random = chance = random.Random(seed)
        self.folder = folder / chance.choice(["shop", "My Shop.v2"])
        (self.folder / "parts").mkdir(parents=True)
        #: Compose refuses two spellings that disagree, so most stacks keep to one.
        self.older_share = chance.choices([0, 1, 0.5], [5, 5, 1])[0]
        self.write_env(".env", "SIZE=768m")
        self.write_env("parts/.env", "SIZE=1280m")
        shared = {"root": self.service(), "base": {"extends": "root", **self.service(tags=True)}}
        self.write("parts/common.yaml", {"services": shared})
        self.write("parts/db.yaml", {"name": "other", "services": {"db": self.service()}})
        self.write("parts/db.big.yaml", {"services": {"db": self.service(False, tags=True)}})
        names = self.write_base()
        later = ["compose.override.yaml", "compose.prod.yaml", "parts/tuning.yaml"]
        is_found = chance.random() < 0.25
        later = later[:1] if is_found else chance.sample(later, chance.randint(0, 3))
        for file in later:
            self.write_override(file, names)
        # Of a folder, tonnage also reads the projects in its subfolders.
        for name in ("common.yaml", "db.yaml", "db.big.yaml"):
            if f"parts/{name}" not in (self.folder / "compose.yaml").read_text():
                (self.folder / "parts" / name).unlink()
        self.arguments = None if is_found else ["compose.yaml", *later]

    def write_base(self):
        chance, services, file = self.random, {}, {}
        if chance.random() < 0.5:
            file["name"] = chance.choice(["store", "${PROJECT:-market}"])
        if has_db := chance.random() < 0.5:
            long = {"path": ["parts/db.yaml", "parts/db.big.yaml"]}
            file["include"] = [chance.choice(["parts/db.yaml", long])]
        file["x-sized"] = Tagged("&sized", self.service(False))
        for name in ["web", "api", "worker", "cron"][: chance.randint(1, 4)]:
            service = self.service()
            bases = [{"file": "parts/common.yaml", "service": "base"}, *services]
            if chance.random() < 0.4:
                service = {"extends": chance.choice(bases), **self.service(tags=True)}
            elif chance.random() < 0.3:
                service["<<"] = "*sized"
            if chance.random() < 0.1:
                service["profiles"] = ["debug"]
            services[name] = service
        self.write("compose.yaml", file | {"services": services})
        return [*services, *["db"] * has_db]

    def write_override(self, file, names):
        chance = self.random
        changed = chance.sample(names, chance.randint(1, len(names)))
        services = {name: self.service(chance.random() < 0.3, tags=True) for name in changed}
        if file.startswith("parts/"):
            # A whole project in another folder would be read as a project of its own.
            services[changed[0]].pop("image", None)
        elif chance.random() < 0.2:
            services[changed[0]] = Tagged("!override", self.service())
        if chance.random() < 0.3:
            services["extra"] = self.service()
        name = {"name": "renamed"} if chance.random() < 0.15 else {}
        self.write(file, name | {"services": services})

    def service(self, with_image=True, tags=False):
        chance = self.random

        def some(**choices):
            return {
                k: tagged(chance.choice(v)) for k, v in choices.items() if chance.random() < 0.55
            }

        def tagged(value):
            # Compose does not look for tags inside a tagged value.
            if not tags or "!" in as_yaml(value, "") or chance.random() > 0.2:
                return value
            return Tagged("!override", value) if chance.random() < 0.4 else Tagged("!reset", "null")

        service = {"image": f"app:{chance.randint(1, 9)}"} if with_image else {}
        if chance.random() < self.older_share:
            service |= some(mem_limit=SIZES, cpus=CPUS, mem_reservation=["64m"], scale=COUNTS)
        else:
            texts = [each for each in SIZES if isinstance(each, str)]
            resources = some(
                limits=[some(memory=texts, cpus=CPUS)],
                reservations=[some(memory=["64m", "128M"], cpus=[0.1, '"0.2"'])],
            )
            service |= some(deploy=[some(replicas=COUNTS) | {"resources": tagged(resources)}])
        # Along `extends`, Compose drops a variable that repeats the value of an earlier base.
        fresh = chance.randrange(10**6)
        return service | some(
            command=["serve -w 2", ["work", "--now"], '"echo $$HOME ${SIZE}"'],
            environment=[[f"A={fresh}", "B=${SIZE}"], {"A": fresh, "C": '"x y"'}],
        )

    def write_env(self, name, first):
        lines = [first, "EMPTY=", *self.random.sample(ENV_LINES, self.random.randint(0, 3))]
        (self.folder / name).write_text("\n".join(lines) + "\n")

    def write(self, name, content):
        (self.folder / name).write_text(as_yaml(content, "").lstrip() + "\n")

    def by_compose(self):
        """None where Compose refuses the stack."""
        files = [word for each in self.arguments or () for word in ("-f", each)]
        command = [program("docker-compose"), *files, "config", "--format", "json"]
        env = {"HOME": str(self.folder)}
        done = subprocess.run(command, cwd=self.folder, env=env, capture_output=True, text=True)
        if done.returncode:
            return None
        config = json.loads(done.stdout.replace("$$", "$"))
        return {
            f"{config['name']}/Service/{name}": settings
            for name, service in config["services"].items()
            if (settings := settings_in_config(service))["replicas"]
        }

    def cluster(self):
        return read_cluster([self.folder / each for each in self.arguments or ["."]])

    def by_tonnage(self):
        try:
            cluster = self.cluster()
        except InputError:
            return None
        return {each.key: settings_of(each) for each in cluster.workloads if each.replicas}


class Tagged:
    def __init__(self, tag, value):
        self.tag, self.value = tag, value


def as_yaml(value, indent):
    if isinstance(value, Tagged):
        return f" {value.tag}{as_yaml(value.value, indent)}"
    if isinstance(value, dict) and value:
        return "".join(f"\n{indent}{k}:{as_yaml(v, indent + '  ')}" for k, v in value.items())
    if isinstance(value, list):
        return "".join(f"\n{indent}-{as_yaml(each, indent + '  ')}" for each in value)
    return f" {value}"


def settings_in_config(service):
    deploy = service.get("deploy", {})
    limits, reserved = (deploy.get("resources", {}).get(k, {}) for k in ("limits", "reservations"))

    def amounts(cpus, memory):
        both = {"cpu": math.ceil(round(float(cpus or 0) * 1000, 3)), "memory": int(memory or 0)}
        return {name: amount for name, amount in both.items() if amount}

    return {
        "replicas": deploy.get("replicas", service.get("scale", 1)),
        "limits": amounts(
            limits.get("cpus") or service.get("cpus"),
            limits.get("memory") or service.get("mem_limit"),
        ),
        "requests": amounts(
            reserved.get("cpus"), reserved.get("memory") or service.get("mem_reservation")
        ),
        "image": service["image"],
        "command": service.get("command") or [],
        "environment": service.get("environment", {}),
    }


def settings_of(workload):
    [container] = workload.template.containers
    return {
        "replicas": workload.replicas,
        "limits": container.limits,
        "requests": container.requests,
        "image": container.image,
        "command": list(container.args),
        "environment": {k: None if v == Unresolved() else v for k, v in container.env.items()},
    }
