package nomadsync

import (
	"fmt"
	"time"

	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/internal/nomadclient"
)

// Warnings says what the administrator should know of how these grants are kept in step. It takes no lock.
func (s *Syncer) Warnings(grants []ledger.Grant) (warnings []string) {
	const held = "held after its task ends, until Nomad reuses its shares or you run `prorata release`, " +
		"a new task's meta (" + nomadclient.ComputeLimitKey + ", " + nomadclient.QoSKey + ") cannot be read, " +
		"and a new task lacks its volume_mount blocks"
	var all, unmatched int
	for _, grant := range grants {
		if grant.Nomad == nil {
			continue
		}
		all++
		if grant.Nomad.Task.IsZero() && time.Since(grant.Created) > matchTimeout {
			unmatched++
		}
	}
	if err := s.followErr.Err(); err != nil && (all > 0 || s.Settings().Node != nil) {
		warnings = append(warnings, fmt.Sprintf("not following Nomad (%v), so a grant stays %s", err, held))
	} else if unmatched > 0 {
		warnings = append(warnings, fmt.Sprintf("%d grant(s) match no allocation that Nomad's token can read; "+
			"each stays %s. Give the token read-job in every namespace that runs GPU jobs", unmatched, held))
	}
	if err := s.moveErr.Err(); err != nil {
		warnings = append(warnings, err.Error())
	}
	return warnings
}

// GrantWarnings says what is wrong with the tasks of some grants, by their IDs. It takes no lock, and the caller
// must not change the result.
func (s *Syncer) GrantWarnings() map[string]string { return *s.lostMounts.Load() }
