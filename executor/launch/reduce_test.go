package launch

import (
	"cmp"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"
)

// runPythonTests runs a module in testdata, and returns what it has printed.
func runPythonTests(t *testing.T, module string) string {
	python := cmp.Or(os.Getenv("PYSPARK_PYTHON"), "../../.tools/runtime/bin/python")
	tests := exec.CommandContext(t.Context(), python, "-m", "unittest", module)
	tests.Env = append(os.Environ(), "PYTHONPATH=python:testdata:../sdk", "PYTHONDONTWRITEBYTECODE=1")
	output, err := tests.CombinedOutput()
	require.NoError(t, err, "%s", output)
	return string(output)
}

func TestGradientsAreThoseOfGloo(t *testing.T) {
	require.Contains(t, runPythonTests(t, "test_reduce"), "Ran 17 tests")
}
