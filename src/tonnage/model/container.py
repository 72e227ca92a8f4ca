"""A container, on any platform."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from tonnage.model.origin import GENERATED, Origin
from tonnage.model.quantity import Written
from tonnage.model.resources import Amounts
from tonnage.model.selectors import ApiStruct

#: A sidecar is an init container that keeps running (`restartPolicy: Always`).
Role = Literal["main", "init", "sidecar"]


class ResourceClaim(ApiStruct, frozen=True):
    name: str = ""


class WrittenResources(ApiStruct, frozen=True, forbid_unknown_fields=True):
    """A `resources` block as its author spelled it, before any defaulting."""

    requests: dict[str, Written] = {}
    limits: dict[str, Written] = {}
    claims: tuple[ResourceClaim, ...] = ()


NOTHING_WRITTEN = WrittenResources()


class HostPort(NamedTuple):
    port: int
    protocol: str = "TCP"
    address: str = "0.0.0.0"

    def conflicts_with(self, other: "HostPort") -> bool:
        if (self.port, self.protocol) != (other.port, other.protocol):
            return False
        return self.address == other.address or "0.0.0.0" in (self.address, other.address)


class Unresolved(NamedTuple):
    """An environment value that is known only when the container starts."""

    #: For a `resourceFieldRef`, the field that it copies, such as `limits.cpu`.
    resource_field: str | None = None
    #: For a `configMapKeyRef`, the ConfigMap's name and the key.
    config_map_key: tuple[str, str] | None = None


class EnvFrom(NamedTuple):
    """An entry of `envFrom`."""

    #: None for a Secret.
    config_map: str | None
    prefix: str = ""


#: The data of each ConfigMap, by namespace and name.
ConfigMaps = Mapping[tuple[str, str], Mapping[str, str | Unresolved]]


class Container(msgspec.Struct, frozen=True, gc=False):
    """`requests` and `limits` are what the platform will use, defaults included."""

    name: str
    requests: Amounts = {}
    limits: Amounts = {}
    role: Role = "main"
    image: str = ""
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    env: Mapping[str, str | Unresolved] = {}
    #: `envFrom` or an environment file may set variables that `env` does not show.
    has_hidden_env: bool = False
    env_from: tuple[EnvFrom, ...] = ()
    host_ports: tuple[HostPort, ...] = ()
    written: WrittenResources = NOTHING_WRITTEN
    origin: Origin = GENERATED
    #: As written: an ECS container's CPU units, or Compose's `cpu_shares`.
    cpu_shares: int | None = None
    #: Resources that are set to a value which cannot be resolved. They are not in the amounts.
    unknown: tuple[str, ...] = ()
    #: Where values stand that are not under `resources`, by keys such as `requests.cpu`.
    places: Mapping[str, Origin] = {}
    #: The mounts over a server's configuration, by their path, with the text if it was read.
    config_mounts: Mapping[str, str | None] = {}

    def origin_of(self, block: str, resource: str) -> Origin:
        """Where a value of `requests` or `limits` is written, or would be."""
        place = self.places.get(f"{block}.{resource}")
        return self.origin.at("resources", block, resource) if place is None else place

    def with_config_maps(self, namespace: str, config_maps: ConfigMaps) -> "Container":
        """The container with the variables that it takes from those ConfigMaps filled in."""
        if not config_maps:
            return self
        env: dict[str, str | Unresolved] = {}
        hidden = self.has_hidden_env and not self.env_from
        for config_map, prefix in self.env_from:
            data = config_maps.get((namespace, config_map)) if config_map else None
            hidden |= data is None
            env |= {prefix + key: value for key, value in (data or {}).items()}
        for name, value in self.env.items():
            env[name] = value
            if isinstance(value, Unresolved) and value.config_map_key:
                config_map, key = value.config_map_key
                env[name] = config_maps.get((namespace, config_map), {}).get(key, value)
        return replace(self, env=env, has_hidden_env=hidden)
