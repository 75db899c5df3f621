# Turns the CRDs into docs/api.md.

def kind_of:
  if .enum then [.enum[] | values] | join(", ")
  elif .type == "array" then "list of " + (.items | kind_of)
  elif .additionalProperties then "map"
  else .type // "any" end;

# Kubernetes' own types are described by Kubernetes.
def is_borrowed($name): $name | IN("conditions", "hostSelector");

def rows($prefix):
  (.required // []) as $required
  | .properties // {} | to_entries[] | .key as $name | .value
  | ($prefix + $name) as $path
  | (.description // "" | gsub("\\s+"; " ") | gsub("\\|"; "\\|")) as $text
  | "| `\($path)` | \(kind_of)\(if $name | IN($required[]) then ", required" else "" end) | \($text) |",
    if is_borrowed($name) or $name == "expose" then empty
    elif .type == "array" then .items | rows($path + "[].")
    else rows($path + ".") end;

# The specs of these two are the controller's instructions to a host, and no user's business.
def for_users($kind):
  if $kind == "NodeInstance" then del(.properties.spec.properties | .vm, .next, .sources)
  elif $kind == "NodeHost" then .properties.spec.properties |= {availability}
    | del(.properties.status.properties | .routes, .prewarm, .discarded, .heeded, .orphanOwners, .orphanLeases, .releasedLeases, .peer)
  else . end;

"# API reference",
"",
"Written by `deploy/generate` from the CRDs. `kubectl explain` gives the same. An `expose` has the fields of an",
"Exposure's `spec`, without `serviceRef`.",
(.[].spec | .names.kind as $kind | (.versions[0].schema.openAPIV3Schema | for_users($kind)) as $schema
  | "",
    "## \($kind)",
    "",
    "`\(.group)/\(.versions[0].name)`, \(if .scope == "Cluster" then "cluster-scoped" else "namespaced" end). \($schema.description)",
    "",
    "| Field | Type | Meaning |",
    "| --- | --- | --- |",
    ($schema | rows("")))
