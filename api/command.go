package api

import (
	"strconv"
	"strings"
)

// DoctorCommand is the [Request.Command] of the grant with which `prorata doctor` tests the memory limit. The
// hypervisor does not record that grant's out-of-memory errors.
const DoctorCommand = "prorata doctor"

// JoinCommand returns a command line for [Request.Command]. It quotes an executable whose path has a space, so that
// [Grant.Tenant] can tell it from the arguments.
func JoinCommand(args []string) string {
	if len(args) > 0 && strings.ContainsAny(args[0], ` "`) {
		args = append([]string{strconv.Quote(args[0])}, args[1:]...)
	}
	return strings.Join(args, " ")
}

// executableOf returns the first word of a command line, which may be quoted.
func executableOf(command string) string {
	if quoted, err := strconv.QuotedPrefix(command); err == nil && command[0] == '"' {
		executable, _ := strconv.Unquote(quoted) // QuotedPrefix has validated it
		return executable
	}
	executable, _, _ := strings.Cut(command, " ")
	return executable
}
