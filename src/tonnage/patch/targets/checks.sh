# Run it as: sh SCRIPT [CONTEXT]
# It changes nothing unless every object below is still the one that tonnage read, as it read it.

TONNAGE_CONTEXT=${1:-${TONNAGE_CONTEXT:-}}
newline='
'

kubectl() {
  command kubectl ${TONNAGE_CONTEXT:+"--context=$TONNAGE_CONTEXT"} "$@"
}

stop() {
  printf '%s\n' "$@" 'Nothing was changed.' >&2
  exit 1
}

require_context() {
  [ -n "$TONNAGE_CONTEXT" ] ||
    stop 'The input did not say which cluster it describes.' "Name its context: sh $0 CONTEXT"
}

# NAMESPACE OBJECT FIELDS: reads the fields into $state, as a LABEL=VALUE on each line.
read_object() {
  object="$2 in $1"
  fields='uid={.metadata.uid}{"\n"}generation={.metadata.generation}{"\n"}'$3
  state=$(kubectl get "--namespace=$1" "$2" "--output=jsonpath=$fields") ||
    stop "$object cannot be read."
}

# NAMESPACE OBJECT PATH_OF_POD_SPEC [ANNOTATION...]
read_workload() {
  fields=
  add_sizes '(pod)' "$3"
  for group in initContainers containers; do
    fields=$fields"{range $3.${group}[*]}"'{.name} image={.image}{"\n"}'
    add_sizes '{.name}' ''
    fields=$fields'{end}'
  done
  namespace=$1 name=$2 annotations=${3%.spec}.metadata.annotations
  shift 3
  for key; do
    fields=$fields"$key={$annotations.$(printf %s "$key" | sed 's/\./\\./g')}"'{"\n"}'
  done
  read_object "$namespace" "$name" "$fields"
}

add_sizes() {
  for resource in cpu memory; do
    for part in request limit; do
      fields=$fields"$1 $resource $part={$2.resources.${part}s.$resource}"'{"\n"}'
    done
  done
}

# NAMESPACE OBJECT PATH_OF_RESOURCES
read_resource() {
  fields=
  for resource in cpu memory; do
    for part in request limit; do
      fields=$fields"$resource $part={$3.${part}s.$resource}"'{"\n"}'
    done
  done
  read_object "$1" "$2" "$fields"
}

# NAMESPACE OBJECT
read_autoscaler() {
  target='{.name} target={.target.averageUtilization}{"\n"}{end}'
  fields="{range .spec.metrics[*].resource}$target"
  fields=$fields"{range .spec.metrics[*].containerResource}{.container} $target"
  read_object "$1" "$2" "$fields"
}

# NAMESPACE OBJECT
read_scaled_object() {
  target='{.metadata.containerName} {.type} target={.metadata.value}{"\n"}'
  read_object "$1" "$2" "{range .spec.triggers[*]}$target{end}"
}

# LABEL VALUE...: whether the field has one of the values.
has() {
  label=$1
  shift
  for value; do
    case $newline$state$newline in *"$newline$label=$value$newline"*) return 0 ;; esac
  done
  return 1
}

count_if() {
  if has "$@"; then generation=$((generation + 1)); fi
}

expect() {
  has "$@" && return
  [ "$1" = uid ] && stop "$object is not the object that tonnage read." \
    "If this is another cluster, name the right context: sh $0 CONTEXT"
  stop "$object has changed since tonnage read it ($1). Run tonnage again."
}
