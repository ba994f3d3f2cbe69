package view

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	nomad "github.com/hashicorp/nomad/api"
)

const (
	tokenCheckTimeout = 10 * time.Second
	replaceToken      = "provide a new one with --token-file or NOMAD_TOKEN"
)

// ExplainDenial replaces an error from Nomad with its cause, if that is a token which is missing, unknown or
// expired. Nomad answers "Permission denied" to all three, as it does to a token that lacks a capability.
func ExplainDenial(ctx context.Context, client *nomad.Client, err error) error {
	switch Status(err) {
	case http.StatusUnauthorized, http.StatusForbidden, http.StatusInternalServerError:
	default:
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, tokenCheckTimeout)
	defer cancel()
	token, _, selfErr := client.ACLTokens().Self(new(nomad.QueryOptions).WithContext(ctx))
	cause := tokenFault(token, selfErr)
	if cause == "" {
		return err
	}
	return tokenError{cause, err}
}

// tokenFault interprets the response of /v1/acl/token/self. Nomad distinguishes its reasons only by their text.
func tokenFault(token *nomad.ACLToken, err error) string {
	answer, _ := errors.AsType[nomad.UnexpectedResponseError](err)
	status, text := answer.StatusCode(), answer.Body()
	switch {
	case err == nil && token.AccessorID == "anonymous", status == http.StatusUnauthorized:
		return "no ACL token is set, and Nomad requires one; set --token-file or NOMAD_TOKEN"
	case strings.Contains(text, "expired"):
		return "the token has expired; " + replaceToken
	case status == http.StatusForbidden:
		return "the token is unknown to Nomad: it is wrong, was deleted, or expired some time ago; " + replaceToken
	case strings.Contains(text, "failed to parse signed token"):
		return "the token is neither an ACL token's secret ID nor a workload identity; " + replaceToken
	case strings.Contains(text, "allocation is terminal"), strings.Contains(text, "allocation does not exist"):
		return "the token is the workload identity of an allocation that has ended; " + replaceToken
	case strings.Contains(text, "Server error authenticating request"):
		return "the Task API cannot verify the token: it has expired or is malformed, or the servers are unreachable"
	}
	return ""
}

// tokenError leaves out the text of the error that it explains, which would blame a capability.
type tokenError struct {
	cause string
	err   error
}

func (e tokenError) Error() string {
	return fmt.Sprintf("Nomad returned HTTP %d: %s", Status(e.err), e.cause)
}

func (e tokenError) Unwrap() error { return e.err }
