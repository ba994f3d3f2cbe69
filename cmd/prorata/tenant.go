package main

import (
	"fmt"
	"os"
	"runtime"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/cli/privatedev"
)

// execTenant replaces this process with the command, as the grant's tenant.
func execTenant(reservation api.Reservation, command []string) error {
	if reservation.Granted != "" {
		fmt.Fprintln(os.Stderr, "prorata: granted", reservation.Granted)
	}
	edits := reservation.Edits
	if len(edits.Hidden) > 0 {
		runtime.LockOSThread() // only this thread enters the new mount namespace, so it must make the exec
		if confined, err := privatedev.Confine(edits); err != nil {
			return err
		} else if confined {
			edits.HostEnv = nil
		} else if reservation.Grant.Devices[0].Slice != nil {
			fmt.Fprintln(os.Stderr, "prorata: warning: the command may be unable to open its vNPU, "+
				"because this user cannot give it a private /dev; run it as root, or in a container")
		}
	}
	return execCommand(command, edits.Environ(os.Environ()))
}
