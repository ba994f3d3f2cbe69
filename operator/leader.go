package operator

import (
	"context"
	"net/http"
	"os"
	"strconv"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/internal/base/condition"
	"github.com/prorata-gpu/prorata/internal/base/wait"
	"github.com/prorata-gpu/prorata/internal/nomadclient"
)

const (
	// LeaderPath is the variable whose lock the leader holds.
	LeaderPath = "prorata/leader"
	// leaseTTL is the shortest that Nomad allows.
	leaseTTL    = 10 * time.Second
	renewPeriod = 2 * time.Second
	// lockDelay is how long Nomad waits after a lease expires before another operator can acquire the lock.
	lockDelay = time.Second
)

// runElection runs leader election on a Nomad variable lock. It keeps trying to acquire the lock, and leads while it
// holds it.
func (o *Operator) runElection(ctx context.Context) {
	host, _ := os.Hostname()
	var failure condition.Condition
	for live := true; live; live = wait.Sleep(ctx, maxReconcileInterval) {
		request := &nomad.Variable{
			Namespace: o.Namespace, Path: LeaderPath,
			Items: nomad.VariableItems{"host": host, "pid": strconv.Itoa(os.Getpid())},
			Lock:  &nomad.VariableLock{TTL: leaseTTL.String(), LockDelay: lockDelay.String()},
		}
		asked := time.Now()
		options, cancel := o.lockOptions(ctx, asked.Add(leaseTTL))
		held, _, err := o.Nomad.Own.Variables().AcquireLock(request, options)
		cancel()
		if ctx.Err() == nil {
			lockErr := lockFailure(err)
			o.warnings.set(LeaderPath, lockWarning(lockErr))
			failure.Report(lockErr, o.Log.Warn, lockWarning(lockErr), "namespace", o.Namespace)
		}
		if err == nil {
			o.lead(ctx, held, asked)
		}
	}
}

// lockFailure drops the conflict that means that another operator holds the lock, which is normal for a follower.
func lockFailure(err error) error {
	if nomadclient.StatusOf(err) == http.StatusConflict {
		return nil
	}
	return err
}

// lockWarning describes a failure to acquire the lock, for /readyz and the log.
func lockWarning(err error) string {
	switch {
	case err == nil:
		return ""
	case nomadclient.StatusOf(err) == http.StatusForbidden:
		return "cannot acquire the leader lock: " +
			"the operator's ACL token needs write access to the Nomad variable " + LeaderPath
	}
	return "cannot acquire the leader lock"
}

func (o *Operator) lockOptions(ctx context.Context, deadline time.Time) (*nomad.WriteOptions, context.CancelFunc) {
	ctx, cancel := context.WithDeadline(ctx, deadline)
	return (&nomad.WriteOptions{Namespace: o.Namespace}).WithContext(ctx), cancel
}

// lead renews the lock until it is lost. The lease is counted from before each request, so it expires here no later
// than it does in Nomad.
func (o *Operator) lead(ctx context.Context, held *nomad.Variable, renewed time.Time) {
	o.Log.Info("leading")
	o.leading.Store(true)
	lock := &nomad.Variable{Namespace: o.Namespace, Path: LeaderPath, Lock: &nomad.VariableLock{ID: held.LockID()}}
	for wait.Sleep(ctx, min(renewPeriod, time.Until(renewed.Add(leaseTTL)))) {
		asked := time.Now()
		options, cancel := o.lockOptions(ctx, renewed.Add(leaseTTL))
		_, _, err := o.Nomad.Own.Variables().RenewLock(lock, options)
		cancel()
		if err == nil {
			renewed = asked
		} else if nomadclient.StatusOf(err) == http.StatusConflict || time.Since(renewed) >= leaseTTL {
			o.Log.Warn("lost leadership", "error", err)
			break
		}
	}
	o.leading.Store(false)

	// Release the lock so that the next leader need not wait for the lease to expire, but only after any write in
	// flight has finished.
	options, cancel := o.lockOptions(context.WithoutCancel(ctx), time.Now().Add(queueLockTimeout))
	defer cancel()
	if o.lockQueue(options.Context()) {
		defer o.unlockQueue()
		_, _, _ = o.Nomad.Own.Variables().ReleaseLock(lock, options) // otherwise the lease expires
	}
}
