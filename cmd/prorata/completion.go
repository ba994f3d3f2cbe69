package main

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/base/escape"
	"github.com/prorata-gpu/prorata/internal/cli/report"
	"github.com/prorata-gpu/prorata/internal/cli/simulate"
)

// completionTimeout keeps a stuck hypervisor from holding up the shell.
const completionTimeout = 2 * time.Second

// addCompletions derives completions from the placeholders in each command's help, such as GRANT and FILE, so a new
// command needs no code of its own.
func addCompletions(cmd *cobra.Command) {
	if complete := argumentCompletion(cmd); cmd.ValidArgsFunction == nil && len(cmd.ValidArgs) == 0 {
		cmd.ValidArgsFunction = complete
	}
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if complete := flagCompletion(cmd, flag); complete != nil {
			_ = cmd.RegisterFlagCompletionFunc(flag.Name, complete) // it fails if the command has set its own
		}
	})
	for _, sub := range cmd.Commands() {
		addCompletions(sub)
	}
}

func argumentCompletion(cmd *cobra.Command) cobra.CompletionFunc {
	operands := strings.TrimPrefix(cmd.Use, cmd.Name()+" ")
	hasOperand := func(word string) bool { return strings.Contains(operands, word) }
	switch {
	case operands == "GRANT":
		return firstArgOnly(fromStatus(grantIDs))
	case operands == "ALLOC":
		return firstArgOnly(fromStatus(tenantNames))
	case operands == "DEVICE...", operands == "[DEVICE...]":
		return fromStatus(deviceNames)
	case operands == "FILE", hasOperand("CMD"), hasOperand("ROOT"), hasOperand("EXPORT"):
		return nil // the shell offers files
	}
	return cobra.NoFileCompletions
}

func flagCompletion(cmd *cobra.Command, flag *pflag.Flag) cobra.CompletionFunc {
	switch flag.Name {
	case "use", "no-use":
		return commaList(fromStatus(deviceNames))
	case "model":
		return commaList(fromStatus(ofDevices(func(d api.Device) string { return d.Model })))
	case "vendor":
		return fromStatus(ofDevices(func(d api.Device) string { return d.Vendor }))
	case "qos":
		return oneOf("low", "medium", "high", "critical")
	case "scheduler":
		return oneOf("fair", "fifo", "mlfq")
	case "by":
		return commaList(oneOf("namespace", "job", "task", "host", "model", "day"))
	case "strategy":
		if cmd.Name() != "simulate" {
			return oneOf("fragmentation-aware", "compact-first", "low-load-first")
		}
		var names []string
		for _, strategy := range simulate.Strategies() {
			names = append(names, strategy.Name)
		}
		return commaList(oneOf(names...))
	}
	switch word, _ := pflag.UnquoteUsage(flag); word {
	case "", "FILE", "CSV", "SVG":
		return nil
	case "DIR", "ROOT":
		return cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs)
	}
	return cobra.NoFileCompletions
}

func oneOf(words ...string) cobra.CompletionFunc {
	return cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)
}

func firstArgOnly(complete cobra.CompletionFunc) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return complete(cmd, args, typed)
	}
}

// commaList completes the last element of a list.
func commaList(complete cobra.CompletionFunc) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
		var lists []cobra.Completion
		head := typed[:strings.LastIndex(typed, ",")+1]
		words, directive := complete(cmd, args, typed[len(head):])
		for _, word := range words {
			if head != "" { // cobra's script for bash drops a word that has both a comma and a description
				word, _, _ = strings.Cut(word, "\t")
			}
			lists = append(lists, head+word)
		}
		return lists, directive
	}
}

// choices are words, each with its description.
type choices = [][2]string

// fromStatus offers nothing while the hypervisor is not responding.
func fromStatus(list func(api.Status) choices) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
		var words []cobra.Completion
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
		defer cancel()
		status, _ := api.NewClient(api.Socket()).Status(ctx)
		seen := slices.Clone(args)
		for _, choice := range list(status) {
			word := choice[0]
			// Other users choose these names, which must not control the terminal or add lines to the list.
			isSafe := escape.Line(word) == word
			if word != "" && isSafe && strings.HasPrefix(word, typed) && !slices.Contains(seen, word) {
				seen = append(seen, word)
				words = append(words, cobra.CompletionWithDesc(word, escape.Line(choice[1])))
			}
		}
		return words, cobra.ShellCompDirectiveNoFileComp
	}
}

func grantIDs(status api.Status) (all choices) {
	for _, grant := range report.LiveGrants(status) {
		all = append(all, [2]string{grant.ID, grant.Tenant})
	}
	return all
}

func swappableGrantIDs(status api.Status) choices {
	status.Grants = slices.DeleteFunc(status.Grants, func(grant api.Grant) bool { return !grant.Swappable })
	return grantIDs(status)
}

func tenantNames(status api.Status) choices {
	all := grantIDs(status)
	for _, grant := range status.Grants {
		if task := grant.Nomad; task != nil {
			all = append(all, [2]string{task.Job, "job"}, [2]string{task.AllocationID, "allocation of " + task.Job})
		}
	}
	return all
}

func deviceNames(status api.Status) (all choices) {
	for _, d := range status.Devices {
		all = append(all, [2]string{d.Label(), d.Model}, [2]string{d.UUID, d.String()})
	}
	return all
}

func ofDevices(field func(api.Device) string) func(api.Status) choices {
	return func(status api.Status) (all choices) {
		for _, d := range status.Devices {
			all = append(all, [2]string{field(d)})
		}
		return all
	}
}
