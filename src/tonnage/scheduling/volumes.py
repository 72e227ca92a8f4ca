"""What a pod's claims ask of a node: where their volumes can be, and how many they are."""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tonnage.model.cluster import Cluster
from tonnage.model.constraints import NodeSelector
from tonnage.model.pod import Pod
from tonnage.model.resources import FREE_VOLUMES
from tonnage.model.selectors import HOSTNAME, REGION, ZONE, Selector, selects
from tonnage.model.storage import Claim, ClaimKey, StorageClass, Volume, attach_limit

OLD_ZONE_PREFIX = "failure-domain.beta.kubernetes.io/"
ZONE_KEYS = (ZONE, REGION, f"{OLD_ZONE_PREFIX}zone", f"{OLD_ZONE_PREFIX}region")

ABSENT_ATTACH_LIMITS = "limits on attached volumes, as the input has no CSINode"
ABSENT_VOLUME = "the zone of a volume that is not in the input"
_UNBOUND_IMMEDIATE = "pod has unbound immediate PersistentVolumeClaims"


class UnboundClaim(NamedTuple):
    """The ways in which a claim could get its volume."""

    #: The node affinity of each existing volume that could serve it.
    candidates: tuple[NodeSelector | None, ...] = ()
    can_provision: bool = True
    allowed_nodes: NodeSelector | None = None
    #: Where the driver reports enough free storage. None if it makes no reports.
    with_storage: tuple[Selector, ...] | None = None
    selected_node: str = ""


class VolumeTopology(NamedTuple):
    """Where a pod's volumes let it run, whatever else runs there."""

    #: Why it can run nowhere, in kube-scheduler's words.
    unusable: str = ""
    affinities: tuple[NodeSelector, ...] = ()
    zone_labels: tuple[tuple[str, str], ...] = ()
    #: Smallest first, as the scheduler tries them.
    unbound: tuple[UnboundClaim, ...] = ()


class PodVolumes(NamedTuple):
    """All that the scheduler sees of a pod's volumes."""

    topology: VolumeTopology = VolumeTopology()
    #: A resource for each volume that it has to itself: an attach limit, or a class's free volumes.
    own: tuple[str, ...] = ()
    #: The attach limit and the claim of each volume that other pods mount too.
    shared: tuple[tuple[str, ClaimKey], ...] = ()
    #: The ReadWriteOncePod claims that other pods want too.
    exclusive: tuple[ClaimKey, ...] = ()


NO_VOLUMES = PodVolumes()


class _Mount(NamedTuple):
    """One claim of one pod, as far as the input settles it."""

    key: ClaimKey
    claim: Claim | None = None
    volume: Volume | None = None
    unbound: UnboundClaim | None = None
    driver: str = ""
    unusable: str = ""
    #: What the input leaves open.
    caveat: str = ""


class VolumeIndex:
    """The claims of some pods of a cluster, and which of them those pods share."""

    def __init__(self, cluster: Cluster, pods: Iterable[Pod] = ()) -> None:
        self._cluster, self._storage = cluster, cluster.storage
        self._users: Counter[ClaimKey] = Counter()
        self.add(pods)

    def add(self, pods: Iterable[Pod]) -> bool:
        """Count more pods. Returns whether a claim has come to be shared."""
        more = Counter((p.namespace, claim) for p in pods if p.claims for claim in set(p.claims))
        changed = any(self._users[key] < 2 <= self._users[key] + more[key] for key in more)
        self._users.update(more)
        return changed

    def of(self, pod: Pod) -> PodVolumes:
        if not (pod.claims or pod.spec.ephemeral_claims):
            return NO_VOLUMES
        mounts = list(self._mounts(pod))
        own, shared, exclusive = [], [], []
        for each in mounts:
            is_shared = self._is_shared(each.key)
            if each.driver and is_shared:
                shared.append((attach_limit(each.driver), each.key))
            elif each.driver:
                own.append(attach_limit(each.driver))
            if is_shared and each.claim and "ReadWriteOncePod" in each.claim.access_modes:
                exclusive.append(each.key)
            takes_volume = each.unbound and not each.unbound.can_provision and pod.node is None
            if each.claim and takes_volume and not (is_shared or each.key in self._reserved):
                own.append(FREE_VOLUMES + self._storage.class_name(each.claim))
        return PodVolumes(_topology(mounts), tuple(own), tuple(shared), tuple(exclusive))

    def caveats(self, pod: Pod) -> set[str]:
        """What could keep the pod from a node, and the input does not settle."""
        found = set()
        for each in self._mounts(pod):
            modes = set(each.claim.access_modes if each.claim else ())
            if each.caveat:
                found.add(each.caveat)
            attaches = each.driver or (each.volume and not self._storage.has_volume_drivers)
            if attaches and each.caveat != ABSENT_VOLUME and not self._knows_attach_limits:
                found.add(ABSENT_ATTACH_LIMITS)
            if self._users[each.key] > 1 and each.unbound:
                found.add("the zone of a new volume that several pods share")
            if self._users[each.key] > 1 and modes == {"ReadWriteOnce"} and pod.node is None:
                found.add("a shared ReadWriteOnce volume, whose pods start only on one node")
            if pod.node and each.unbound and not each.unbound.can_provision:
                found.add("which free volume a running pod would take on another node")
        return found

    def free_volumes(self, resource: str) -> list[Volume]:
        """Those that a `FREE_VOLUMES` resource counts."""
        return self._free[resource.removeprefix(FREE_VOLUMES)]

    def _is_shared(self, key: ClaimKey) -> bool:
        return self._users[key] > 1 or key in self._of_idle_workloads

    def _mounts(self, pod: Pod) -> Iterator[_Mount]:
        claims = self._cluster.claims
        for name in dict.fromkeys(pod.claims):
            key = pod.namespace, name
            yield self._mount(key, claims[key]) if key in claims else self._absent(key, pod)
        for template in pod.spec.ephemeral_claims:
            key = pod.namespace, pod.ephemeral_claim_name(template)
            # A pod that is started again elsewhere gets a new volume.
            if key in claims and pod.node is None and pod.phase == "Pending":
                yield self._mount(key, claims[key])
            else:
                mount = self._unbound(key, template)
                made = self._cluster.bound_volume(*key) if pod.node else None
                yield mount._replace(driver=made.driver) if made and made.driver else mount

    def _absent(self, key: ClaimKey, pod: Pod) -> _Mount:
        if key not in self._mounted:
            for template in self._templates.get(pod.workload, ()):
                if key[1] == f"{template.name}-{pod.name}" and not pod.phase:
                    return self._unbound(key, template)
            if pod.phase == "Pending" and pod.namespace in self._dumped_namespaces:
                return _Mount(key, unusable=f'persistentvolumeclaim "{key[1]}" not found')
        return _Mount(key, caveat=ABSENT_VOLUME)

    def _mount(self, key: ClaimKey, claim: Claim) -> _Mount:
        named = f'persistentvolumeclaim "{claim.name}"'
        volume = self._cluster.volumes.get(claim.volume or "")
        driver = volume.driver if volume else None
        if driver is None:
            driver = (self._class_of(claim) or StorageClass("")).provisioner
        mount = _Mount(key, claim, volume, driver=driver)
        if claim.phase == "Lost":
            lost = f'{named} bound to non-existent persistentvolume "{claim.volume}"'
            return mount._replace(unusable=lost)
        if claim.deleting:
            return mount._replace(unusable=f"{named} is being deleted")
        if claim.volume and claim.phase == "Pending":
            return mount._replace(unusable=_UNBOUND_IMMEDIATE)
        if claim.volume or key in self._mounted:
            return mount if volume else mount._replace(caveat=ABSENT_VOLUME)
        return self._unbound(key, claim)

    def _unbound(self, key: ClaimKey, claim: Claim) -> _Mount:
        name, storage_class = self._storage.class_name(claim), self._class_of(claim)
        mount = _Mount(key, claim, driver=storage_class.provisioner if storage_class else "")
        if storage_class is None or not storage_class.waits_for_pod:
            if claim.phase and (self._storage.classes or claim.storage_class == ""):
                return mount._replace(unusable=_UNBOUND_IMMEDIATE)
            if storage_class is None:
                return mount._replace(caveat="a new volume whose StorageClass is not in the input")
            return mount._replace(
                unbound=UnboundClaim(allowed_nodes=storage_class.allowed_nodes),
                caveat="the zone of a new volume that is bound before its pod is placed",
            )
        with_storage, caveat = None, ""
        if storage_class.provisioner in self._storage.reporting_drivers and claim.size_bytes:
            reports = self._storage.capacities.get(name, ())
            with_storage = tuple(e.nodes for e in reports if e.size_bytes >= claim.size_bytes)
            caveat = "the storage that is left once other new volumes have been provisioned"
        candidates = [] if claim.selected_node else self._candidates(key, claim, name)
        interchangeable = len(candidates) == len(self._free[name]) and not storage_class.provisioner
        if candidates and not (
            key in self._reserved or (interchangeable and all(map(_is_on_one_node, candidates)))
        ):
            caveat = "which of its class's free volumes each claim takes"
        unbound = UnboundClaim(
            tuple(dict.fromkeys(each.node_affinity for each in candidates)),
            bool(storage_class.provisioner),
            storage_class.allowed_nodes,
            with_storage,
            claim.selected_node,
        )
        return mount._replace(unbound=unbound, caveat=caveat)

    def _candidates(self, key: ClaimKey, claim: Claim, class_name: str) -> list[Volume]:
        reserved = self._reserved.get(key)
        if reserved and reserved.storage_class == class_name and reserved.suits(claim):
            return [reserved]
        return [
            volume
            for volume in self._free[class_name]
            if volume.suits(claim)
            and set(claim.access_modes) <= set(volume.access_modes)
            and selects(claim.selector, volume.labels)
        ]

    def _class_of(self, claim: Claim) -> StorageClass | None:
        return self._storage.classes.get(self._storage.class_name(claim))

    @functools.cached_property
    def _free(self) -> defaultdict[str, list[Volume]]:
        """By class, the volumes that any claim could take."""
        taken, free = {claim.volume for claim in self._cluster.claims.values()}, defaultdict(list)
        for name, volume in self._cluster.volumes.items():
            if volume.available and volume.reserved_for is None and name not in taken:
                free[volume.storage_class].append(volume)
        return free

    @functools.cached_property
    def _reserved(self) -> dict[ClaimKey, Volume]:
        volumes = self._cluster.volumes.values()
        return {each.reserved_for: each for each in volumes if each.reserved_for and each.available}

    @functools.cached_property
    def _mounted(self) -> set[ClaimKey]:
        """The claims of running pods, which must be bound whatever the input says."""
        running = (pod for pod in self._cluster.pods if pod.claims and pod.node)
        return {(pod.namespace, claim) for pod in running for claim in pod.claims}

    @functools.cached_property
    def _dumped_namespaces(self) -> set[str]:
        """Those of which the input has every claim."""
        dumped = {key[0] for key, claim in self._cluster.claims.items() if claim.phase}
        return dumped - {key[0] for key in self._mounted if key not in self._cluster.claims}

    @functools.cached_property
    def _templates(self) -> dict[str, tuple[Claim, ...]]:
        return {w.key: w.claim_templates for w in self._cluster.workloads if w.claim_templates}

    @functools.cached_property
    def _of_idle_workloads(self) -> set[ClaimKey]:
        """With no replica there is no second user to see, but copies of a new one would share."""
        idle = (each for each in self._cluster.workloads if not each.replicas)
        return {(each.namespace, claim) for each in idle for claim in each.claims}

    @property
    def _knows_attach_limits(self) -> bool:
        return bool(self._storage.attach_limits) or not self._cluster.nodes


def _topology(mounts: list[_Mount]) -> VolumeTopology:
    # The scheduler looks for a missing claim first, and for an unbound one last.
    unusable = sorted(
        (each for each in mounts if each.unusable),
        key=lambda each: (each.claim is not None, each.unusable == _UNBOUND_IMMEDIATE),
    )
    if unusable:
        return VolumeTopology(unusable[0].unusable)
    volumes = [each.volume for each in mounts if each.volume]
    by_size = sorted(mounts, key=lambda each: each.claim.size_bytes if each.claim else 0)
    return VolumeTopology(
        affinities=tuple(each.node_affinity for each in volumes if each.node_affinity),
        zone_labels=tuple(
            (key, each.labels[key]) for each in volumes for key in ZONE_KEYS if key in each.labels
        ),
        unbound=tuple(each.unbound for each in by_size if each.unbound),
    )


def _is_on_one_node(volume: Volume) -> bool:
    terms = volume.node_affinity.terms if volume.node_affinity else ()
    return len(terms) == 1 and any(
        (each.key, each.operator, len(each.values)) == (HOSTNAME, "In", 1)
        for each in terms[0].match_expressions
    )
