# Every target sets up what it needs in .venv. PYTHON=... picks the interpreter.
PYTHON ?= $(shell for python in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$python -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$python && break; done)
TORCH ?= torch==2.13.0
JAX ?= jax==0.10.2
# The probe's tests run tqdm on Python 3.9 too, where 4.70 fails.
TRAINERS ?= tqdm==4.67.3 lightning==2.6.6 pytorch-lightning==2.6.6 transformers==5.27.1 accelerate==1.16.0 coverage==7.18.1
# The kernel for `cgroup-v2`: a Debian metapackage, or GUEST_KERNEL=FILE.
KERNEL_PACKAGE ?= linux-image-cloud-amd64
GUEST_KERNEL ?= .venv/kernels/$(KERNEL_PACKAGE)
NVITOP ?= nvitop-exporter==1.7.2
BENCHMARKS ?= footprint slowdown probe attach replay accuracy pages fleet history
MEMSLOPE_LISTEN ?= 127.0.0.1:9847

BIN := .venv/bin
CUDA_PYTHON := $(or $(GPU_PYTHON),$(BIN)/python)
GPU_JOBS ?= 2
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
LOCK := uv pip compile --quiet --universal --python-version 3.11 --generate-hashes --no-header

.PHONY: demo test e2e cgroup-v2 gpu-check lint generate preview bench bench-pods bench-controller soak lock clean

demo: .venv/.runtime
	PYTHONPATH=exporter $(BIN)/python -m memslope run --probe --interval 0.25 --sustain 10s --limit 1Gi \
		--listen $(MEMSLOPE_LISTEN) -- sh examples/demo/job.sh $(BIN)/python

# With FULL=1, the frameworks are installed, and a test whose tool is missing fails where it would be skipped.
# By default the files with the fewest tests would come last, and some of those take longest.
test: .venv/.dev $(if $(FULL),.venv/.frameworks .venv/engines)
	$(BIN)/python -m pytest $(if $(FULL),--full) --numprocesses=2 --dist=loadfile --no-loadscope-reorder $(ARGS)

# On a throwaway cluster, or with E2E_CONTEXT and E2E_IMAGE on the one that they name.
e2e: .venv/.dev tests/support/grafana/node_modules/.installed
	tests/e2e/run.sh $(BIN)/python -m pytest --full tests/e2e $(ARGS)

# Real OOM kills under cgroup v2, in an emulated machine.
cgroup-v2: needs-qemu-system-x86_64 needs-runc .venv/.dev $(GUEST_KERNEL)
	GUEST_KERNEL=$(GUEST_KERNEL) $(BIN)/python -m pytest --full tests/cgroup_v2 $(ARGS)

# docs/contributing.md says what this needs.
gpu-check: export PYTHONPATH := $(CURDIR)/exporter
gpu-check: needs-nvidia-smi $(if $(GPU_PYTHON),,.venv/.cuda)
	@status=0; set -x; \
	$(CUDA_PYTHON) -m pytest --full tests/gpu -m 'not whole_gpu' --numprocesses=$(GPU_JOBS) $(ARGS) || status=1; \
	$(CUDA_PYTHON) -m pytest --full tests/gpu -m whole_gpu --capture=no $(ARGS) || status=1; \
	$(CUDA_PYTHON) -m benchmarks.nvml && exit $$status

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The dashboards and the plain rules file. Needs helm.
generate: .venv/.dev
	$(BIN)/python -m grafana.generate

# Pictures of the dashboards, under build/preview. docs/dashboards.md says what they show.
preview: needs-helm needs-prometheus needs-promtool needs-chromium needs-npm .venv/.dev tests/preview/node_modules/.installed
	cd tests/preview && npm run --silent build
	$(BIN)/python -m tests.preview $(ARGS)

bench: $(if $(filter footprint,$(BENCHMARKS)),needs-prometheus-process-exporter needs-cc needs-ip)
bench: $(if $(filter fleet history,$(BENCHMARKS)),needs-prometheus)
bench: | .venv/.dev .venv/.frameworks .venv/peers
	for name in $(BENCHMARKS); do $(BIN)/python -m benchmarks.$$name || exit; done

# On the throwaway cluster only, as they leave their pods behind.
bench-pods bench-controller: bench-%: .venv/.dev
	E2E_CONTEXT= tests/e2e/run.sh $(BIN)/python -m benchmarks.$*

soak: .venv/.dev
	$(BIN)/python -m benchmarks.soak

lock:
	$(LOCK) pyproject.toml --output-file requirements/runtime.lock
	$(LOCK) --group build --output-file requirements/build.lock
	$(LOCK) pyproject.toml --group dev --output-file requirements/dev.lock

clean:
	rm -rf .venv build dist

needs-%:
	@command -v $* >/dev/null || { echo "This needs $*, which is not on the PATH." >&2; exit 1; }

.venv/.created:
	@test -n "$(PYTHON)" || { echo "memslope needs Python 3.11 or later. Name one with PYTHON=..." >&2; exit 1; }
	$(PYTHON) -m venv .venv
	@touch $@

.venv/.runtime: requirements/runtime.lock | .venv/.created
	$(INSTALL) --no-compile --require-hashes -r requirements/runtime.lock
	@touch $@

.venv/.dev: requirements/dev.lock pyproject.toml | .venv/.created
	$(INSTALL) --require-hashes -r requirements/dev.lock
	$(INSTALL) --no-deps --no-build-isolation --editable .
	@touch $@

.venv/.frameworks: | .venv/.dev
	$(INSTALL) $(TORCH) $(JAX) $(TRAINERS)
	@touch $@

# Apart from the rest, as it wants its own nvidia-ml-py.
.venv/peers: | .venv/.created
	$(INSTALL) --target $@ $(NVITOP)

.venv/.cuda: | .venv/.frameworks
	$(INSTALL) '$(subst jax,jax[cuda13],$(JAX))'
	@touch $@

.venv/engines: | .venv/.created
	tests/monitoring/fetch-engines.sh $@

.venv/kernels/%: | .venv/.created
	tests/cgroup_v2/fetch-kernel.sh $* $@

%/node_modules/.installed: %/package-lock.json
	cd $* && npm ci --silent --ignore-scripts
	@touch $@
