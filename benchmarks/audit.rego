package main

pod := input.spec.template.spec

members := array.concat(pod.containers, object.get(pod, "initContainers", []))

amount(value) := units.parse(sprintf("%v", [value]))

# A limit stands in for a missing request.
pairs := [{"request": amount(request), "limit": amount(limit)} |
	some member in members
	some name in ["cpu", "memory"]
	limit := object.get(member, ["resources", "limits", name], 0)
	request := object.get(member, ["resources", "requests", name], limit)
]

qos := "BestEffort" if {
	every pair in pairs { pair.request + pair.limit == 0 }
} else := "Guaranteed" if {
	every pair in pairs {
		pair.limit > 0
		pair.request == pair.limit
	}
} else := "Burstable"

deny contains input.metadata.name if {
	input.kind == "Deployment"
	qos == "BestEffort"
}
