package allocator

import (
	"context"
	"errors"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/scheduler"
)

// Explanation is what would become of a request.
type Explanation struct {
	// View has the devices that the request's tenant could open.
	View     View
	Decision scheduler.Decision
	// Refusal is the error that the request would get, if it has no placement.
	Refusal string
}

// Explain decides as for a grant, but makes none, and the scorer learns nothing.
func (a *Allocator) Explain(ctx context.Context, r api.Request) (Explanation, error) {
	request, err := a.resolve(r)
	if err != nil {
		return Explanation{}, err
	}
	answer := Explanation{View: a.View()}
	answer.View.Host = answer.View.Within(request)
	err = a.commit(func(*ledger.State) (change, error) { // the lock is for the scorer
		result, err := answer.View.Place(ctx, request, a.scorer)
		answer.Decision = result.Decision
		return change{}, err
	})
	if _, refused := errors.AsType[*api.Error](err); refused {
		answer.Refusal, err = err.Error(), nil
	}
	return answer, err
}
