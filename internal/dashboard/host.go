package dashboard

import (
	"os/user"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/grantsummary"
)

// SampleHost is [FromStatus] with the figures of the table's rows, which also need the histories of active and ended
// grants. That is all that a [History] records, and it runs even while nobody has the dashboard open.
func SampleHost(status api.Status, stories []api.Story) Snapshot {
	s, summaries := FromStatus(status), grantsummary.All(status, stories)
	s.Rows = slices.Grow(s.Rows, len(summaries))
	for _, summary := range summaries {
		s.Rows = append(s.Rows, Row{ID: summary.Grant, DeviceIDs: summary.UUIDs, Summary: summary})
	}
	return s
}

// FromHost is [SampleHost] with each row's names and details.
func FromHost(status api.Status, stories []api.Story, userName func(uid int) string) Snapshot {
	byID := make(map[string]api.Story, len(stories))
	for _, story := range stories {
		byID[story.ID] = story
	}
	s := SampleHost(status, stories)
	for i := range s.Rows {
		row := &s.Rows[i]
		story := byID[row.ID]
		row.Details = Details{Requested: resolvePlurals(story.Asked), Enforcer: story.Enforced}
		if i < len(status.Grants) {
			grant := status.Grants[i]
			story.Tenant, row.Warnings, row.Details.QoS = grant.Tenant(), grant.Warnings, grant.QoS.String()
			if p := grant.Process; p != nil {
				story.Owner = api.Owner{PID: p.PID, UID: p.UID}
			}
		}
		row.Name, row.Container = story.Tenant.String(), story.ContainerID
		if story.Owner.PID != 0 {
			row.PID, row.User = story.Owner.PID, userName(story.Owner.UID)
		}
	}
	return s
}

var optionalPlural = regexp.MustCompile(`\d+ \w+\(s\)`)

// resolvePlurals turns "1 share(s)" into "1 share", and "2 share(s)" into "2 shares".
func resolvePlurals(text string) string {
	return optionalPlural.ReplaceAllStringFunc(text, func(phrase string) string {
		phrase = strings.TrimSuffix(phrase, "(s)")
		if strings.HasPrefix(phrase, "1 ") {
			return phrase
		}
		return phrase + "s"
	})
}

// UserNames caches the names of the host's users, because a lookup may go to a directory server. Its zero value is
// ready for use.
type UserNames struct{ byUID sync.Map }

// Lookup returns a user's name, or "uid N" if it has none.
func (u *UserNames) Lookup(uid int) string {
	if name, ok := u.byUID.Load(uid); ok {
		return name.(string)
	}
	name := "uid " + strconv.Itoa(uid)
	if found, err := user.LookupId(strconv.Itoa(uid)); err == nil {
		name = found.Username
	}
	u.byUID.Store(uid, name)
	return name
}
