package setup

import (
	"fmt"
	"slices"
	"strings"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/nomadclient"
)

// Plan is what setup would do on a host.
type Plan struct {
	// Problems are for the user to fix first. A plan that has any is not applied.
	Problems []Advice
	Steps    []Step
	// Manual is what the user must do after the steps, because setup cannot or may not.
	Manual []Advice
	Notes  []Advice
	// Access is what the hypervisor has after a reload.
	Access nomadclient.Access
}

// Action is a kind of step.
type Action int

// The actions.
const (
	// Write writes Text to Path.
	Write Action = iota
	// Link makes Path a symbolic link to Text.
	Link
	// Reload has the hypervisor load its configuration again.
	Reload
	// Systemctl runs systemctl with Args.
	Systemctl
)

// Step is one change to the host.
type Step struct {
	Action     Action
	Summary    string
	Path, Text string
	// Secret means that Text is not shown, and that only the owner can read the file.
	Secret bool
	// ForNomad means that Path is in one of Nomad's directories, and is deleted when prorata is removed.
	ForNomad bool
	Args     []string
}

// Advice is a paragraph for the user, and the commands or lines to paste.
type Advice struct {
	Text     string
	Commands []string
	// Next are the paragraphs that follow from this one.
	Next []Advice
}

// NewPlan decides what to do. The steps are in an order in which an interruption leaves a working host: each file is
// written before the one that names it, and the hypervisor is running before Nomad gets the plugin.
func NewPlan(f Facts) Plan {
	var p Plan
	if f.API.failedWith(nomadclient.NotAClient) || (!f.Agent.Client && !f.API.IsClient) {
		p.problem(advise("The Nomad agent of %s is not a client, and so runs no tasks. Servers need no setup: run "+
			"this on each client that has GPUs. If this host should be a client, add \"client { enabled = true }\" "+
			"to its configuration and restart Nomad.", strings.Join(f.nomadConfig(), ", ")))
		return p
	}
	if !f.accessWorks() {
		p.planAccess(f)
	}
	p.checkTokenMode(f)
	p.noteTokenLimits(f)
	p.planHypervisor(f)

	earlierSteps := len(p.Steps)
	p.planLink(f)
	p.planBlock(f)
	p.checkNVIDIAPlugin(f)
	p.planNomad(f, len(p.Steps) > earlierSteps)
	p.noteOldProcesses(f)
	return p
}

// noteOldProcesses reports what an upgrade has yet to reach. Both keep working, so the user chooses when to restart.
func (p *Plan) noteOldProcesses(f Facts) {
	if f.Hypervisor.IsOld {
		p.note(advise("The running hypervisor is from before an upgrade. To finish the upgrade, %s.",
			restartHypervisor))
	}
	if f.Hypervisor.PluginIsOld && f.Plugin.IsInstalledPlugin {
		p.note(advise("Nomad is still running the plugin from before an upgrade, which keeps working. To finish the "+
			"upgrade, restart Nomad; %s.", f.effectOfRestart()))
	}
}

// planHypervisor follows the steps that write the hypervisor's files.
func (p *Plan) planHypervisor(f Facts) {
	unit, loaded := f.HypervisorService, f.Hypervisor.Inspection
	// With another socket, the hypervisor is not the one of the unit.
	isManaged := unit.Name != "" && f.Socket == api.DefaultSocket
	switch {
	case f.Hypervisor.Running:
		if !f.accessWorks() && (len(p.Steps) > 0 || loaded == nil || !loaded.Uses(p.Access)) {
			p.add(Step{Action: Reload, Summary: "Reload the hypervisor's configuration"})
		}
		if isManaged && unit.Active && !unit.Enabled {
			p.add(systemctlStep("Start the hypervisor at every boot", "enable", unit.Name))
		}
	case isManaged && !f.NoRestart:
		p.add(systemctlStep("Start the hypervisor, now and at every boot", "enable", "--now", unit.Name))
	case isManaged:
		p.manual(advise("Start the hypervisor:").run("systemctl enable --now " + Quote(unit.Name)))
	default:
		command := "prorata hypervisor"
		if f.Config != "" {
			command += " --config " + Quote(f.Config)
		}
		if f.Socket != api.DefaultSocket {
			command = "PRORATA_SOCKET=" + Quote(f.Socket) + " " + command
		}
		p.manual(advise("No hypervisor is listening at %s. Have your init system run it as root, before Nomad:",
			f.Socket).run(command))
	}
}

// planNomad restarts Nomad unless it already runs the plugin. Nomad loads plugins only when it starts.
func (p *Plan) planNomad(f Facts, pluginIsNew bool) {
	hasLoadedBlock := f.API.Agent != nil && slices.ContainsFunc(f.API.Agent.Plugins,
		func(block nomadclient.PluginBlock) bool { return block.Name == pluginName })
	// A plugin cannot be connected to a hypervisor that is down, so then the loaded block is the only evidence.
	if f.Hypervisor.PluginConnected || (!f.Hypervisor.Running && hasLoadedBlock && !pluginIsNew) {
		return
	}
	verb, summary := "restart", "Restart Nomad, so that it loads the plugin; "+f.effectOfRestart()
	unit := f.nomadUnit()
	switch {
	case !f.API.Listening && (unit == "" || !f.NomadService.Active):
		verb, summary = "start", "Start Nomad"
	case f.Agent.Server:
		p.note(advise("This agent is also a Nomad server. Restart one server at a time, to keep the quorum."))
	}
	switch {
	case unit == "":
		p.manual(advise("%s. Setup found no systemd unit for this agent; if it has one, name it with --nomad-unit.",
			summary))
	case f.NoRestart:
		p.manual(advise("%s:", summary).run("systemctl " + verb + " " + Quote(unit)))
	default:
		p.add(systemctlStep(summary, verb, unit))
	}
}

// effectOfRestart says what a restart of Nomad does to its tasks.
func (f Facts) effectOfRestart() string {
	switch mode := f.NomadService.KillMode; {
	case f.Agent.DrainsOnShutdown:
		return "THIS MAY DRAIN THE NODE, because the agent has drain_on_shutdown"
	case f.nomadUnit() != "" && (mode == "control-group" || mode == "mixed"):
		return "THIS MAY STOP ITS TASKS, because the unit lacks KillMode=process"
	}
	return "running tasks are not stopped"
}

// nomadUnit returns the unit that runs the agent, or "". Someone who names another configuration may mean another
// agent, so then the default unit counts only if it loads that configuration.
func (f Facts) nomadUnit() string {
	arguments := strings.Fields(strings.ReplaceAll(f.NomadService.ExecStart, "=", " "))
	isLoaded := func(path string) bool {
		return slices.Contains(arguments, path) || slices.Contains(arguments, path+"/")
	}
	if f.NomadUnit == "" && len(f.NomadConfig) > 0 && !slices.ContainsFunc(f.NomadConfig, isLoaded) {
		return ""
	}
	return f.NomadService.Name
}

func (o Options) nomadConfig() []string {
	if len(o.NomadConfig) == 0 {
		return []string{DefaultNomadConfig}
	}
	return o.NomadConfig
}

func writeStep(file File, purpose, text string) Step {
	verb := "Create"
	if file.Exists {
		verb = "Replace"
	}
	return Step{Action: Write, Path: file.Path, Text: text, Summary: fmt.Sprintf("%s %s, %s", verb, file.Path, purpose)}
}

func systemctlStep(summary string, args ...string) Step {
	return Step{Action: Systemctl, Args: args, Summary: summary + " (systemctl " + strings.Join(args, " ") + ")"}
}

func (p *Plan) add(step Step)         { p.Steps = append(p.Steps, step) }
func (p *Plan) problem(advice Advice) { p.Problems = append(p.Problems, advice) }
func (p *Plan) manual(advice Advice)  { p.Manual = append(p.Manual, advice) }
func (p *Plan) note(advice Advice)    { p.Notes = append(p.Notes, advice) }

func advise(format string, args ...any) Advice { return Advice{Text: fmt.Sprintf(format, args...)} }

func (a Advice) run(commands ...string) Advice {
	a.Commands = commands
	return a
}
