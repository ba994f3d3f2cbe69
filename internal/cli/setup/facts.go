// Package setup does the install steps of a Nomad client, for `prorata setup nomad`.
//
// [Gather] reads the host and changes nothing. [NewPlan] is pure: it turns those facts into steps, or into the reasons
// why it cannot go on. [Plan.Apply] carries out the steps. Every step follows from the host's present state, so a
// second run finds nothing to do, and a run after an interrupted one does the rest. The files that it adds to Nomad's
// directories are recorded, but only so that [Undo] can delete them.
package setup

import (
	"crypto/x509"
	"io/fs"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/internal/install"
	"github.com/prorata-gpu/prorata/internal/nomadclient"
)

// The defaults are those of Nomad's own packages.
const (
	DefaultNomadConfig = "/etc/nomad.d"
	DefaultNomadUnit   = "nomad.service"
)

const (
	pluginName     = "nomad-device-prorata"
	hypervisorUnit = "prorata.service"
	blockFileName  = "prorata.hcl"
	tokenFileName  = "nomad-token"
)

// Options are what the user has asked for. All paths are absolute.
type Options struct {
	// Config is the hypervisor's config file, or empty for the default.
	Config string
	Socket string
	Tree   install.Tree
	// NomadConfig has the files and directories of the agent's -config flags. It is empty for the default.
	NomadConfig []string
	// NomadUnit and PluginDir are empty unless the user has named them.
	NomadUnit, PluginDir string
	// Access has the values that override what the agent's configuration gives.
	Access nomadclient.Access
	// Token is to be stored for the hypervisor, if it is not empty.
	Token     string
	NoRestart bool
	// Command repeats this run when it is pasted into a shell, but without the token.
	Command string
}

// Facts are all that a plan depends on.
type Facts struct {
	Options
	Agent AgentConfig
	// AgentCertificate is nil if the agent has none, or if it cannot be read.
	AgentCertificate *x509.Certificate

	// OwnAccess is the config file's nomad section, and SavedAccess is that of AccessFile.
	OwnAccess, SavedAccess nomadclient.Access
	AccessFile, TokenFile  File

	// Plugin is the plugin's entry in the plugin directory, and BlockFile is where its block would be written. Their
	// paths are empty if there is no such directory.
	Plugin, BlockFile File
	// NVIDIAPlugin is the name of nomad-device-nvidia's binary in the plugin directory, if it is there.
	NVIDIAPlugin string

	API API
	// AgentListens means that the wanted address is refused, but the one in the agent's configuration is not.
	AgentListens bool
	Hypervisor   Hypervisor
	// The two are zero on a host without systemd.
	NomadService, HypervisorService Unit
}

// File is what is at a path.
type File struct {
	Path string
	// Exists is also true of a broken link, for which Mode is zero.
	Exists, IsLink bool
	// Mode is that of the link's target.
	Mode fs.FileMode
	// Text is read only for the access file and the token file.
	Text string
	// IsInstalledPlugin means that the path leads to this installation's own plugin binary, and not to a copy.
	IsInstalledPlugin bool
}

// API is how the running agent has answered to the access that the hypervisor is to have.
type API struct {
	// Listening is false if the connection was refused.
	Listening bool
	// Failure is the first call that failed.
	Failure *nomadclient.Failure
	// Agent is the configuration that the agent has loaded. It is nil if that could not be read.
	Agent *nomadclient.Agent
	// IsClient means that the agent has been seen to be a client.
	IsClient bool
	// TokenType is "client" or "management", or empty if Nomad has not confirmed the token.
	TokenType string
	// Inspection has what the token may do, and when it expires.
	Inspection nomadclient.Inspection
}

// Hypervisor is the state of the hypervisor.
type Hypervisor struct {
	Running bool
	// Inspection is the result of its own calls to Nomad. It is nil if it has no address for Nomad.
	Inspection      *nomadclient.Inspection
	PluginConnected bool
	// SharedGPUs are the NVIDIA devices that it offers.
	SharedGPUs []device.Device
	// Namespaces are those of the Nomad tasks that have grants, as far as it knows them.
	Namespaces []string
	// Reschedules means that rescheduleAfter is set.
	Reschedules bool
	// IsOld and PluginIsOld mean that the running process is not of the installed version.
	IsOld, PluginIsOld bool
}

// Unit is the state of a systemd unit.
type Unit struct {
	// Name is what to give to systemctl. It is empty if systemd has no such unit.
	Name            string
	Active, Enabled bool
	ExecStart       string
	KillMode        string
}
