// Package sdk carries the Python package that ranks import as torchwick.
package sdk

import "embed"

// Files holds the package's folder.
//
//go:embed torchwick/*.py torchwick/spark/*.py torchwick/py.typed
var Files embed.FS
