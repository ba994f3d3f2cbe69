package api

import (
	"errors"
	"fmt"
)

// ErrUnreachable means that no hypervisor answered. It may be restarting.
var ErrUnreachable = errors.New("the hypervisor is not responding")

// Code is a class of [Error]. It is an error too, so that [errors.Is] can match on it.
type Code string

// The classes of error.
const (
	ErrInvalid   Code = "invalid"
	ErrForbidden Code = "forbidden"
	ErrNotFound  Code = "not_found"
	ErrNoRoom    Code = "no_room"
	ErrInternal  Code = "internal"
)

func (c Code) Error() string { return string(c) }

// Errorf returns an error of this class.
func (c Code) Errorf(format string, args ...any) error {
	return &Error{Code: c, Message: fmt.Sprintf(format, args...)}
}

// Error is an error response from the hypervisor.
type Error struct {
	Code    Code   `json:"code"`
	Message string `json:"message"`
}

func (e *Error) Error() string { return e.Message }

// Unwrap returns the error's class.
func (e *Error) Unwrap() error { return e.Code }
