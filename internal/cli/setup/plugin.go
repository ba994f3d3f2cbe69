package setup

import (
	"cmp"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/prorata-gpu/prorata/api"
)

// configuredPluginDir returns the plugin directory that the agent's files give, or "".
func (c AgentConfig) configuredPluginDir() string {
	switch {
	case filepath.IsAbs(c.PluginDir):
		return filepath.Clean(c.PluginDir)
	case c.PluginDir == "" && filepath.IsAbs(c.DataDir):
		return filepath.Join(c.DataDir, "plugins")
	}
	return ""
}

// runningPluginDir returns the plugin directory of the running agent, which a flag of the agent may have set, or "".
func (f Facts) runningPluginDir() string {
	if f.API.Agent == nil || !filepath.IsAbs(f.API.Agent.PluginDir) {
		return ""
	}
	return filepath.Clean(f.API.Agent.PluginDir)
}

func (f Facts) pluginDir() string {
	return cmp.Or(f.PluginDir, f.runningPluginDir(), f.Agent.configuredPluginDir())
}

// planLink plans the plugin's entry in the plugin directory.
func (p *Plan) planLink(f Facts) {
	entry, binary := f.Plugin, f.Tree.Program(pluginName)
	replace := "ln -sfT " + Quote(binary) + " " + Quote(entry.Path)
	running, configured := f.runningPluginDir(), f.Agent.configuredPluginDir()
	switch {
	case entry.Path == "":
		p.problem(advise("The agent's configuration sets neither plugin_dir nor data_dir to an absolute path. " +
			"Give the agent's plugin directory with --plugin-dir."))
	case entry.IsInstalledPlugin:
	case entry.Mode.IsRegular() && entry.Mode&0o111 != 0:
		p.note(advise("%s is a copy of the plugin, or a link to another installation. Setup keeps it, but upgrades "+
			"of prorata will not reach it. To replace it with a link, run this and restart Nomad:", entry.Path).
			run(replace))
	case entry.Exists:
		p.problem(advise("%s is a broken link or is not executable. Setup did not make it, and so does not replace "+
			"it. To replace it:", entry.Path).run(replace))
	case f.PluginDir == "" && running != "" && configured != "" && running != configured:
		// Either a flag of the agent overrides the files, or they have changed and will apply at the restart.
		p.problem(advise("The running agent loads plugins from %s, but its config files give %s. Name the directory "+
			"that it will use after a restart with --plugin-dir.", running, configured))
	default:
		p.add(Step{
			Action: Link, Path: entry.Path, Text: binary, ForNomad: true,
			Summary: fmt.Sprintf("Link %s to %s", entry.Path, binary),
		})
	}
}

// planBlock plans the plugin's block. One that exists is never rewritten, since it may have the user's options.
func (p *Plan) planBlock(f Facts) {
	text := fmt.Sprintf("plugin %q {}", pluginName)
	if f.Socket != api.DefaultSocket {
		text = fmt.Sprintf("plugin %q {\n  config {\n    socket = %q\n  }\n}", pluginName, f.Socket)
	}
	block, exists := f.Agent.Plugins[pluginName]
	switch {
	case block.Disabled:
		p.problem(advise("The %s block in %s has enabled = false. Remove that line.", pluginName, block.File))
	case block.Socket != "" && !sameSocket(block.Socket, f.Socket):
		p.problem(advise("The %s block in %s has the socket %s, but the hypervisor's is %s. Correct the block, or set "+
			"PRORATA_SOCKET.", pluginName, block.File, block.Socket, f.Socket))
	case exists:
	case f.BlockFile.Path == "":
		p.problem(advise("--nomad-config names no directory, so the agent would not load a new file, and setup does " +
			"not edit yours. Add this block to one of the agent's config files:").run(text))
	case f.BlockFile.Exists:
		p.problem(advise("%s exists and has no block for the plugin, and setup does not edit it. Rename it, or add "+
			"this block to it:", f.BlockFile.Path).run(text))
	default:
		step := writeStep(f.BlockFile, "which has Nomad load the plugin", marker+text+"\n")
		step.ForNomad = true
		p.add(step)
	}
}

// sameSocket allows for /var/run, which is a link to /run.
func sameSocket(a, b string) bool {
	canonical := func(path string) string { return strings.Replace(filepath.Clean(path), "/var/run/", "/run/", 1) }
	return canonical(a) == canonical(b)
}

// checkNVIDIAPlugin stops setup before Nomad is offered one GPU by two plugins, which it cannot detect.
func (p *Plan) checkNVIDIAPlugin(f Facts) {
	const guide = "docs/tasks/migrate.md shows how to split the GPUs between the two plugins, or to replace it."
	theirs, hasBlock := f.Agent.Plugins[f.NVIDIAPlugin]
	if f.NVIDIAPlugin == "" || theirs.Disabled {
		return
	}
	path := filepath.Join(f.pluginDir(), f.NVIDIAPlugin)
	var contested []string
	for _, gpu := range f.Hypervisor.SharedGPUs {
		if !theirs.Ignored.Cover(gpu) && !f.Agent.Plugins[pluginName].Ignored.Cover(gpu) {
			contested = append(contested, gpu.UUID)
		}
	}
	switch {
	case f.Hypervisor.Running && len(contested) == 0:
	case !hasBlock:
		p.note(advise("%s has no plugin block, so only a Nomad older than 1.10 loads it. If yours does, both plugins "+
			"would offer the same GPUs. %s", path, guide))
	case f.Hypervisor.Running:
		p.problem(advise("Nomad also loads %s, so two jobs could be given the memory of %s. %s",
			path, strings.Join(contested, ", "), guide))
	case len(theirs.Ignored) == 0:
		p.problem(advise("Nomad also loads %s, which offers every GPU, so two jobs could be given the same memory. %s",
			path, guide))
	default:
		p.note(advise("Nomad also loads %s. The final check reports any GPU that both plugins offer. %s", path, guide))
	}
}
