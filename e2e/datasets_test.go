//go:build full

package e2e

import (
	"encoding/json"
	"path/filepath"
	"testing"

	"torchwick/bridge/measure"
)

func TestLongPassesOverNamedDatasets(t *testing.T) {
	s := parallelSandbox(t)
	s.setenv("PYTHONPATH="+filepath.Join(root, "executor", "sdk"), "OMP_NUM_THREADS=1")
	s.exec("python", "-B", "-m", "unittest", "test_datasets").exits(0).says("Ran 5 tests")
}

// writeSeveralTables gives each hour 16 ids from 100 times its number. The extra ones count from 800, and the items
// from 900.
const writeSeveralTables = `
import os, pyarrow, pyarrow.parquet
def write(name, first, rows):
    name = "../tables/" + name
    os.makedirs(os.path.dirname(name), exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.table({"id": range(first, first + rows)}), name)
    open(os.path.dirname(name) + "/_SUCCESS", "w")
for hour in range(5):
    write(f"clicks/dt=2026-03-01/hour={hour}/part", 100 * hour, 16)
write("extra/a/1.parquet", 800, 5)
write("extra/b/2.parquet", 805, 6)
write("extra/b/left-out", 0, 1)
write("more/part", 811, 5)
write("items/part", 900, 10)
`

func idsFrom(count int, firsts ...int) (ids []int) {
	for _, first := range firsts {
		for i := range count {
			ids = append(ids, first+i)
		}
	}
	return ids
}

// trainsOnSeveralDatasets runs several.py on the tables below that URI. items is the source of that dataset.
func (s *sandbox) trainsOnSeveralDatasets(tables, items string, flags ...any) {
	s.write("job.yaml", `
name: several
script: several.py
args: ["{hour}"]
data: {path: "`+tables+`/clicks/dt={date}/hour={hour}", lookback: 3h}
datasets:
  later: {path: "`+tables+`/clicks/dt={date}/hour={hour}", shift: 1h}
  extra: {path: ["`+tables+`/extra/*/*.parquet", "`+tables+`/more"]}
  items: {`+items+`}
hourly: {start: 2026-03-01T00, wait: 0}
`)
	s.hourly("--window @02 --skip", words(flags...)).gives(0, "skipped")
	c := s.hourly("--to @03", words(flags...))
	status := c.gives(0, "published published skipped published")
	c.says("hour=23 (before the table's start)", "hour=02 (skipped)")
	s.Equal(3, status.Restarts)
	for hour, want := range map[string]map[string][]int{
		"00": {"seen": idsFrom(16, 0, 800), "later": idsFrom(16, 100), "resumed_at": {1}},
		"01": {"seen": idsFrom(16, 0, 100, 800), "later": idsFrom(16, 200), "resumed_at": {5}},
		"03": {"seen": idsFrom(16, 100, 300, 800), "later": idsFrom(16, 400), "resumed_at": {6}},
	} {
		want["items"] = idsFrom(10, 900)
		var got map[string][]int
		s.NoError(json.Unmarshal([]byte(s.read(filepath.Join(s.top, "result-"+hour))), &got))
		s.Equal(want, got, hour)
	}
	s.Equal([]measure.Pass{
		{Name: "items", Data: "items", Rows: 10, Offered: 10},
		{Name: "train", Rows: 32, Offered: 32},
		{Name: "extra", Data: "extra", Rows: 16, Offered: 16},
		{Name: "validate", Data: "later", Rows: 16, Offered: 16},
	}, status.Windows[3].Passes)
}

func TestLongEachRowOfSeveralDatasetsOnceThroughRestarts(t *testing.T) {
	s := parallelSandbox(t)
	s.exec("python", "-c", writeSeveralTables).exits(0)
	s.trainsOnSeveralDatasets("../tables", "path: ../tables/items", "--nproc-per-node 2")
}

func TestLongSeveralDatasetsOnYARN(t *testing.T) {
	s := clusterSandbox(t)
	s.exec("python", "-c", writeSeveralTables).exits(0)
	tables := freshHDFS(t)
	s.copyToHDFS(filepath.Join(s.top, "tables"), tables)
	s.trainsOnSeveralDatasets(tables, `sql: "SELECT id FROM range(900, 910)"`, s.onYARN("cluster"), "--num-executors 2")
}
