package main

import (
	"github.com/spf13/cobra"

	"github.com/prorata-gpu/prorata/internal/install"
)

const rootHelp = `prorata provides fractional GPUs for Nomad and containerd. Several tasks, containers or
commands share one GPU, each with an enforced memory limit and a guaranteed part of its
compute time.

Terms:
  share       One equal part of a GPU's memory and compute. By default a GPU has 100 shares.
  grant       The memory and compute reserved for one tenant. "prorata status" lists grant IDs.
  tenant      The Nomad task, container or command that runs under a grant.
  hypervisor  The node agent that issues and enforces grants on one host. There are no VMs.

Commands connect to the hypervisor at $PRORATA_SOCKET, or /run/prorata/control.sock by
default. Only root, the hypervisor's own user and members of the configured socketGroup
can use that socket.`

const completionHelp = `Print a script that completes prorata's commands, flags, grant IDs and device names in
bash, zsh, fish or PowerShell. The packages and the tarball already install it for bash,
zsh and fish.`

// Each group lists its most used commands first. Cobra has only a global switch for that.
func init() { cobra.EnableCommandSorting = false }

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "prorata",
		Short: "Fractional GPUs for Nomad and containerd",
		Long:  rootHelp,
		Example: `  # Check the installation
  prorata doctor

  # Run a command with 4 GiB of a GPU, then see who is using the GPUs
  prorata run --memory 4GiB -- python train.py
  prorata status`,
		Version:       install.Version,
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetFlagErrorFunc(explainFlagError)
	addGroup(root, "install", "Install and run a node",
		setupCommand(), doctorCommand(), discoverCommand(), hypervisorCommand(), reloadCommand())
	addGroup(root, "run", "Run workloads",
		runCommand(), jobCommand(), workerCommand())
	addGroup(root, "monitor", "Monitor and troubleshoot",
		statusCommand(), topCommand(), explainCommand(), usageCommand())
	addGroup(root, "grants", "Change a running grant",
		resizeCommand(), freezeCommand(), thawCommand(), swapCommand(), releaseCommand())
	addGroup(root, "maintain", "Maintain a node",
		cordonCommand(), uncordonCommand(), maintenanceCommand(), clearFaultCommand(), canRemoveCommand())
	addGroup(root, "schedule", "Schedule and plan capacity",
		operatorCommand(), quotaCommand(), queueCommand(), placeCommand(), simulateCommand())
	addGroup(root, "other", "Other commands",
		simCommand())
	root.SetHelpCommandGroupID("other")
	root.SetCompletionCommandGroupID("other")
	addCompletions(root)
	addCompletionCommand(root)
	return root
}

// addCompletionCommand adds cobra's command early, to replace its help.
func addCompletionCommand(root *cobra.Command) {
	root.InitDefaultCompletionCmd()
	cmd, _, _ := root.Find([]string{"completion"}) // it has just been added
	cmd.Short = "Print a shell completion script"
	cmd.Long = completionHelp
	cmd.Example = "  prorata completion bash > /etc/bash_completion.d/prorata"
}

// addGroup adds commands under one heading of the help.
func addGroup(root *cobra.Command, id, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: id, Title: title + ":"})
	for _, cmd := range commands {
		cmd.GroupID = id
	}
	root.AddCommand(commands...)
}
