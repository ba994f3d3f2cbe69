package driver

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/driver/wire"
	"github.com/prorata-gpu/prorata/internal/base/escape"
	"github.com/prorata-gpu/prorata/internal/grantsummary"
	"github.com/prorata-gpu/prorata/internal/nomadkeys"
)

// storiesPeriod is how often the grants' histories are fetched while no grant starts or ends. Peaks and costs change
// slowly, and Nomad asks for stats every second.
const storiesPeriod = 10 * time.Second

// storyCache holds the histories of Nomad's grants for one stats stream.
type storyCache struct {
	stories  []api.Story
	grantIDs []string // of Nomad's grants at the last fetch
	fetched  time.Time
}

// refresh keeps the previous histories after an error, which is all that an older hypervisor returns.
func (c *storyCache) refresh(ctx context.Context, h hypervisorClient, grants []api.Grant, now time.Time) {
	var ids []string
	for _, grant := range grants {
		if grant.Nomad != nil {
			ids = append(ids, grant.ID)
		}
	}
	if h.disabled || now.Sub(c.fetched) < storiesPeriod && slices.Equal(ids, c.grantIDs) {
		return
	}
	c.grantIDs, c.fetched = ids, now
	if stories, err := h.client.NomadStories(ctx); err == nil {
		c.stories = stories
	}
}

// capacityStat takes the summaries in the order of the grants.
func capacityStat(d api.Device, status api.Status, summaries []grantsummary.Summary) *wire.Stat {
	capacity := grantsummary.CapacityOf(d, status)
	for i, grant := range status.Grants {
		switch {
		case grant.Nomad != nil:
		case grant.Swappable:
			capacity.Swap.Outside.Add(summaries[i], d.UUID)
		default:
			capacity.Outside.Add(summaries[i], d.UUID)
		}
	}
	return jsonStat(capacity)
}

// jsonStat takes only types that name no job or namespace, because any token with node:read can read a node's stats.
func jsonStat[T grantsummary.Summary | grantsummary.Capacity](value T) *wire.Stat {
	data, _ := json.Marshal(value) // its numbers were decoded from JSON, so they are finite
	return &wire.Stat{Text: wrapperspb.String(string(escape.JSON(data))), Description: "For the cluster dashboard"}
}

// addEnded reports an ended grant in an entry whose key is not a share ID, so that no allocation shows it.
func addEnded(group *wire.GroupStats, summary grantsummary.Summary, now time.Time) {
	entry := group.Instances[nomadkeys.EndedEntry]
	if entry == nil {
		entry = &wire.InstanceStats{
			Details: &wire.InstanceStats_Details{Values: map[string]*wire.Stat{}},
			Time:    timestamppb.New(now),
		}
		group.Instances[nomadkeys.EndedEntry] = entry
	}
	entry.Details.Values[summary.Grant] = jsonStat(summary)
	entry.Summary = &wire.Stat{Integer: wrapperspb.Int64(int64(len(entry.Details.Values))), Unit: "grants"}
}
