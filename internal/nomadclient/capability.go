package nomadclient

import (
	"context"
	"maps"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"

	nomad "github.com/hashicorp/nomad/api"
)

// rulesOf reads the ACL policies of a client's token. They must be read directly, because no API call tests
// alloc-lifecycle without using it, and none lists a namespace that the token may not read. The rules are nil if the
// token may do everything.
func rulesOf(ctx context.Context, client *nomad.Client) (namespaceRules, error) {
	query := new(nomad.QueryOptions).WithContext(ctx)
	// For a client token, Nomad lists only its own policies, including those of its roles.
	policies, _, err := client.ACLPolicies().List(query)
	if StatusOf(err) == http.StatusBadRequest {
		return nil, nil // ACLs are disabled
	} else if err != nil {
		return nil, err
	}
	token, _, err := client.ACLTokens().Self(query)
	if err == nil && token.Type == "management" {
		return nil, nil
	}

	rules := namespaceRules{}
	for _, stub := range policies {
		var policy struct {
			RulesJSON struct {
				Namespaces []struct {
					Name         string
					Capabilities []string // includes those that a `policy` shorthand expands to
				}
			}
		}
		if _, err := client.Raw().Query("/v1/acl/policy/"+url.PathEscape(stub.Name), &policy, query); err != nil {
			return nil, err
		}
		for _, rule := range policy.RulesJSON.Namespaces {
			rules[rule.Name] = append(rules[rule.Name], rule.Capabilities...)
		}
	}
	return rules, nil
}

// namespaceRules are the capabilities of a token's policies, by namespace or pattern.
type namespaceRules map[string][]string

// allow follows Nomad's ACL resolution: the namespace's exact rule applies, or else the closest matching glob pattern.
func (r namespaceRules) allow(namespace, capability string) bool {
	if r == nil {
		return true
	}
	capabilities, exact := r[namespace]
	longest := -1
	for _, pattern := range slices.Sorted(maps.Keys(r)) {
		literal := len(strings.ReplaceAll(pattern, "*", ""))
		if matches, _ := path.Match(pattern, namespace); matches && !exact && literal > longest {
			capabilities = r[pattern]
			longest = literal
		}
	}
	return slices.Contains(capabilities, capability) && !slices.Contains(capabilities, "deny")
}

// allowEverywhere reports whether the token has a capability in every namespace, present or future.
func (r namespaceRules) allowEverywhere(capability string) bool {
	for pattern := range r {
		if !r.allow(pattern, capability) {
			return false
		}
	}
	return r.allow("*", capability)
}
