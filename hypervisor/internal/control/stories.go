package control

import (
	"time"

	"github.com/prorata-gpu/prorata/api"
)

// The plugin repeats the ended grants in every stats report, so it gets only a few.
const (
	endedForNomad       = 10
	endedForNomadWithin = 24 * time.Hour
)

func (s *Server) nomadHistories(call) (any, error) {
	isNomads := func(story api.Story) bool { return story.ShareID != "" }
	return s.Meter.Recent(time.Now().Add(-endedForNomadWithin), endedForNomad, isNomads), nil
}
