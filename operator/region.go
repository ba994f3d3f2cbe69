package operator

import (
	"context"
	"errors"
	"fmt"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/operator/jobspec"
)

// ownRegion returns the region of the agent that the operator talks to. An error is an [Unready].
func (o *Operator) ownRegion(ctx context.Context) (string, error) {
	if region := o.region.Load(); region != nil {
		return *region, nil
	}
	var members nomad.ServerMembers
	query := new(nomad.QueryOptions).WithContext(ctx)
	if _, err := o.Nomad.Own.Raw().Query("/v1/agent/members", &members, query); err != nil {
		o.Log.Warn("cannot read the region from Nomad (requires node:read)", "error", err)
		return "", Unready{errors.New("the operator cannot determine its Nomad region; check its log for the cause")}
	}
	o.region.Store(&members.ServerRegion)
	return members.ServerRegion, nil
}

// servesJob is [Operator.serves] for a job that is registered or planned. On those routes only, Nomad treats "global"
// as the agent's own region, even if another region has that name.
func (o *Operator) servesJob(ctx context.Context, region string) (bool, error) {
	if region == nomad.GlobalRegion {
		return true, nil
	}
	return o.serves(ctx, region)
}

// serves reports whether a request's region is the operator's own. An empty region is.
func (o *Operator) serves(ctx context.Context, region string) (bool, error) {
	if region == "" {
		return true, nil
	}
	own, err := o.ownRegion(ctx)
	return region == own, err
}

// sendToOtherRegion forwards a job for another region unchanged. It refuses one that needs admission to work.
func (o *Operator) sendToOtherRegion(ctx context.Context, s Submission) error {
	own, err := o.ownRegion(ctx)
	if err != nil {
		return err
	}
	gangs, err := s.Job.WantedGangs(time.Time{})
	needsAdmission := len(gangs) > 0
	for _, group := range s.Job.TaskGroups {
		for _, task := range group.Tasks {
			size, cause := s.Job.Size(group, task)
			needsAdmission = needsAdmission || size != jobspec.Size{}
			err = errors.Join(err, cause)
		}
	}
	if err == nil && needsAdmission {
		err = fmt.Errorf("this operator serves only region %q; "+
			"submit a job with gangs or GPU sizes in meta to the operator of the job's own region", own)
	}
	if err != nil {
		return Refusal{err}
	}
	s.Send(s.Job, nil)
	return nil
}
