package dashboard

import (
	"os/user"
	"regexp"
	"strconv"
	"strings"
	"sync"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/grantsummary"
)

// FromHost is [FromStatus] with the table's rows, which also need the histories of active and ended grants.
func FromHost(status api.Status, stories []api.Story, userName func(uid int) string) Snapshot {
	byID := make(map[string]api.Story, len(stories))
	for _, story := range stories {
		byID[story.ID] = story
	}
	s := FromStatus(status)
	for summary := range grantsummary.All(status, stories) {
		row := Row{ID: summary.Grant, DeviceIDs: summary.UUIDs, Summary: summary}
		story := byID[row.ID]
		row.Details = Details{Requested: resolvePlurals(story.Asked), Enforcer: story.Enforced}
		if i := len(s.Rows); i < len(status.Grants) {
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
		s.Rows = append(s.Rows, row)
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
