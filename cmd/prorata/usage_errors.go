package main

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/prorata-gpu/prorata/internal/base/nearmiss"
)

// usageErrorf returns an error about the command line, which points to the command's help.
func usageErrorf(cmd *cobra.Command, format string, args ...any) error {
	return fmt.Errorf(`%w; see "%s --help"`, fmt.Errorf(format, args...), cmd.CommandPath())
}

// noArgs rejects any argument. For a command with subcommands, the argument is taken for a mistyped one.
func noArgs(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	if !cmd.HasSubCommands() {
		return usageErrorf(cmd, "unexpected argument %q: %q takes only flags", args[0], cmd.CommandPath())
	}
	var names []string
	for _, sub := range cmd.Commands() {
		names = append(names, sub.Name())
	}
	return usageErrorf(cmd, "unknown command %q for %q: its commands are %s",
		args[0], cmd.CommandPath(), strings.Join(names, ", "))
}

// oneArg requires exactly one argument. The description tells a user who left it out what to give.
func oneArg(description string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		placeholder := strings.Fields(cmd.Use)[1]
		switch len(args) {
		case 0:
			return usageErrorf(cmd, "missing argument %s: give %s", placeholder, description)
		case 1:
			return nil
		}
		return usageErrorf(cmd, "unexpected argument %q: %q takes one %s", args[1], cmd.CommandPath(), placeholder)
	}
}

// exclusiveFlags returns an error if more than one of the flags was given.
func exclusiveFlags(cmd *cobra.Command, names ...string) error {
	given := slices.DeleteFunc(names, func(name string) bool { return !cmd.Flags().Changed(name) })
	if len(given) > 1 {
		return usageErrorf(cmd, "--%s and --%s cannot be used together: choose one", given[0], given[1])
	}
	return nil
}

// explainFileError says what a file that cannot be opened was for, and which flag or key names it. It returns any other
// error unchanged.
func explainFileError(err error, file, setting string) error {
	_, isFile := errors.AsType[*fs.PathError](err) // a socket's errors can have the same causes
	switch {
	case !isFile:
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("cannot read %s: %w; check the path in %s", file, err, setting)
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("cannot read %s: %w; run as root, or make the file readable", file, err)
	}
	return err
}

// explainFlagError rewrites pflag's errors, which quote Go's parsers and offer no fix.
func explainFlagError(cmd *cobra.Command, err error) error {
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok {
		// Nomad's own commands take long flags with one dash.
		if name, _, _ := strings.Cut(unknown.GetSpecifiedShortnames(), "="); cmd.Flags().Lookup(name) != nil {
			return fmt.Errorf("unknown flag: -%[1]s; write --%[1]s, with two dashes", name)
		}
		var names []string
		cmd.Flags().VisitAll(func(flag *pflag.Flag) { names = append(names, flag.Name) })
		if name, ok := nearmiss.Find(unknown.GetSpecifiedName(), names...); ok {
			return fmt.Errorf("%w; did you mean --%s?", err, name)
		}
	}
	if invalid, ok := errors.AsType[*pflag.InvalidValueError](err); ok {
		flag := invalid.GetFlag()
		cause := invalid.Unwrap()
		if expected := expectedValue(flag); expected != "" {
			cause = errors.New("expected " + expected)
		}
		return usageErrorf(cmd, "invalid value %.60q for --%s: %w", invalid.GetValue(), flag.Name, cause)
	}
	return usageErrorf(cmd, "%w", err)
}

// expectedValue describes the values of one of pflag's own types. It returns "" for a flag with a custom parser.
func expectedValue(flag *pflag.Flag) string {
	switch flag.Value.Type() {
	case "bool":
		return "true or false"
	case "int", "int64":
		return "a whole number"
	case "uint16":
		return "a number from 0 to 65535"
	case "duration":
		return "a duration with a unit, such as 30s or 5m"
	}
	return ""
}
