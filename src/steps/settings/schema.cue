// Definitions for yconverge.cue files.
package verify

// The value of the top-level field `step`.
#Step: {
	checks: [...#Check]
}

// The value of the top-level field `yconverge`.
#Settings: {
	before?: [...#Action]
	inventory?: string
	contexts?: [...string]
	manifests?: [...string]
	variables?: [...=~"^[A-Za-z_][A-Za-z0-9_]*$"]
	render?: string
	inputs?: [...string]
	enableHelm?:            bool
	restartOnConfigChange?: bool
	wait?:                  bool
	timeout?:               #Duration
}

#Check: #Wait | #Rollout | #Exec | #Gateway

// Waits for a condition, as kubectl wait does.
#Wait: {
	kind:         "wait"
	resource!:    string
	for!:         string
	namespace?:   string
	description?: string
	timeout?:     #Duration
}

// Waits for a Deployment, StatefulSet or DaemonSet, as kubectl rollout status does.
#Rollout: {
	kind:         "rollout"
	resource!:    string
	namespace?:   string
	description?: string
	timeout?:     #Duration
}

// Runs a command again and again until it passes.
#Exec: {
	kind:         "exec"
	command!:     string
	namespace?:   string
	description?: string
	timeout?:     #Duration
}

// Requests a URL from inside the cluster, through a Gateway.
#Gateway: {
	kind: "gateway"
	url!: string
	expectCode?: [...int & >=100 & <=599]
	expectLocation?:        string
	resolve?:               string
	gatewayClassName?:      string
	insecureSkipTLSVerify?: bool
	namespace?:             string
	description?:           string
	timeout?:               #Duration
}

// An entry of the list `before`.
#Action: {
	description?: string
	command!:     string
	unless?:      string
	preview?:     string
	timeout?:     #Duration
}

#Duration: =~"^(0|([0-9]*\\.?[0-9]+(ns|us|µs|ms|s|m|h))+)$"
