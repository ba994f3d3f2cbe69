// Package enginerig runs container engines in namespaces of their own, on images that it makes itself.
package enginerig
