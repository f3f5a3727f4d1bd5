SHELL := bash
.SHELLFLAGS := -eu -o pipefail -c

LINT := .tools/lint/bin
MYPY := $(LINT)/mypy --python-executable .tools/runtime/bin/python
TOOLS := source scripts/env.sh &&
SHELL_SCRIPTS := .ci/run scripts/setup scripts/devcluster scripts/env.sh scripts/spark_submit_hourly_ddp.sh $(wildcard e2e/testdata/devices/*)

VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' pyproject.toml)
COMMIT := $(shell git describe --always --dirty --exclude '*' 2>/dev/null || echo unknown)
BUILD := CGO_ENABLED=0 go build -trimpath -ldflags '-s -X main.version=$(VERSION) -X main.commit=$(COMMIT)'
PREFIX ?= /usr/local
PLATFORMS ?= linux-amd64 linux-arm64 darwin-amd64 darwin-arm64
SEEDS ?= 1 2 3 4 5
FUZZTIME ?= 30s
CHECKS ?= 1000
SOAK ?= 1h
RUN ?= .

.PHONY: build install dist runtime demo test test-tools test-fast test-all test-times test-chain test-gpu chaos soak fuzz lint bench

build:
	$(BUILD) -o bin/torchwick ./cmd/torchwick

install: build
	install -d "$(DESTDIR)$(PREFIX)/bin"
	install -m 755 bin/torchwick scripts/spark_submit_hourly_ddp.sh "$(DESTDIR)$(PREFIX)/bin"

WHEEL := .tools/runtime/bin/python -m pip wheel --quiet --no-deps --no-build-isolation --no-index --wheel-dir dist .

# An archive and a wheel for each platform, a wheel of the SDK alone, and their checksums.
dist: runtime
	rm -rf dist build
	for platform in $(PLATFORMS); do \
		name=torchwick-$(VERSION)-$$platform; \
		GOOS=$${platform%-*} GOARCH=$${platform#*-} $(BUILD) -o dist/$$name/torchwick ./cmd/torchwick; \
		cp scripts/spark_submit_hourly_ddp.sh dist/$$name; \
		tar -c --exclude .torchwick --exclude __pycache__ README.md docs examples | tar -x -C dist/$$name; \
		tar -c -z --numeric-owner -f dist/$$name.tar.gz -C dist $$name; \
		TORCHWICK_BINARY=dist/$$name/torchwick TORCHWICK_PLATFORM=$$platform $(WHEEL); \
		rm -r dist/$$name build; \
	done
	TORCHWICK_BINARY=none $(WHEEL)
	cd dist && $$(command -v sha256sum || echo shasum -a 256) torchwick-* >SHA256SUMS

runtime:
	@scripts/setup runtime

# One training, and then six hours of the hourly pipeline.
demo: build runtime
	$(TOOLS) timeout 600 torchwick submit -f examples/ctr/job.yaml
	rm -rf examples/ctr/.torchwick && mkdir examples/ctr/.torchwick
	$(TOOLS) SPARK_LOCAL_IP=127.0.0.1 timeout 600 spark-submit --master 'local[2]' --conf spark.ui.enabled=false \
		examples/ctr/generate.py "file://$$PWD/examples/ctr/.torchwick/clicks" 2>examples/ctr/.torchwick/generate.log
	$(TOOLS) timeout 600 torchwick hourly -f examples/ctr/hourly.yaml --to 2026-03-01T05
	$(TOOLS) torchwick checkpoints verify published -f examples/ctr/hourly.yaml

# Real processes and real torch, with no JVM.
test-fast: runtime
	$(TOOLS) go test -race -timeout 10m ./...

# The tag `full` adds the slower tests, and those on real Spark, YARN and HDFS.
FULL_TEST := $(TOOLS) go test -race -count 1 -tags full

test-tools: runtime
	scripts/setup hadoop oldest prometheus browser

# e2e is named first, so that the unit tests run while its clusters start. With -p 2 they would outlast it.
test: test-tools
	$(FULL_TEST) -p 3 -timeout 40m -skip '^TestLong' ./e2e ./...

# With the tests named TestLong, which are too slow for every change. A workflow runs this every night.
test-all: export E2E_RACE_EVERYWHERE := 1
test-all: test-tools
	scripts/setup iceberg mlflow airflow airflow2 oldest-spark newest-spark notebook torchrec
	$(FULL_TEST) -timeout 120m ./...

# Each end-to-end test's own time, slowest first. The times that `go test` prints include the wait for a lane.
test-times: test-tools
	$(FULL_TEST) -timeout 40m -skip '^TestLong' -run '$(RUN)' -v ./e2e | grep -E '^(time:|ok|FAIL|--- FAIL)'

# The property tests of the hourly chain and the coordinator, with more cases than `make test` has, and new ones each time.
test-chain:
	go test -timeout 60m ./bridge/pipeline -run TestTheServedModel -rapid.checks $(CHECKS) -rapid.seed $$((RANDOM + 1))
	go test -timeout 60m ./bridge/gang -run TestAnyOrderOfEvents -rapid.checks $$((20 * $(CHECKS))) -rapid.seed $$((RANDOM + 1))

# With the python on PATH, whose torch must be built for CUDA: the pinned one is not.
test-gpu:
	PYSPARK_PYTHON=$$(command -v python) go test -race -count 1 -tags full,gpu -timeout 30m -run '^TestGPU' ./e2e

chaos: runtime
	scripts/setup hadoop
	$(TOOLS) SEEDS='$(SEEDS)' go test -count 1 -tags full -timeout 120m -run '^TestLongChaos(OfAnElasticGang)?$$' -v ./e2e

# An elastic run on YARN, with a fault every 20 seconds.
soak: runtime
	scripts/setup hadoop
	$(TOOLS) SOAK=$(SOAK) go test -count 1 -tags full -timeout 0 -run '^TestLongSoak$$' -v ./e2e

# What a fuzzer finds lands in its package's testdata, and is a test from then on.
fuzz:
	grep -rEo --include '*_test.go' '^func Fuzz\w+' bridge executor | while IFS=': ' read -r file _ name; do \
		go test -run '^$$' -fuzz "^$$name$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 10x "./$${file%/*}"; \
	done

bench: build runtime
	@scripts/setup hadoop
	$(TOOLS) go run ./scripts/bench $(BENCH)

# Without cgo, as the binary ships, so that the tests reuse what is compiled here.
# A cache shared with another checkout holds that one's paths, where `nolint` cannot be read.
lint: export GOLANGCI_LINT_CACHE := $(CURDIR)/.tools/lint-cache
lint: runtime
	@scripts/setup lint
	CGO_ENABLED=0 go vet -tags full,gpu,tripwire ./...
	GOOS=darwin go vet ./cmd/...
	CGO_ENABLED=0 $(LINT)/golangci-lint run
	$(LINT)/ruff check
	$(LINT)/ruff format --check
	@# ruff has no rule against an assignment inside an expression.
	! grep -rn --include '*.py' ' := ' bridge e2e examples executor scripts yarn
	$(MYPY)
	$(MYPY) --no-explicit-package-bases examples/ctr
	$(MYPY) --no-explicit-package-bases examples/recommender
	$(MYPY) --no-explicit-package-bases examples/torchrec
	$(LINT)/shellcheck --external-sources $(SHELL_SCRIPTS)
