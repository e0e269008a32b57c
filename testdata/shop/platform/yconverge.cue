package platform

step: checks: [{
	kind:        "wait"
	resource:    "namespace/shop"
	for:         "jsonpath={.status.phase}=Active"
	description: "the namespace is active"
}]
