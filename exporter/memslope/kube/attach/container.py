"""The ephemeral container's side: it finds the job's processes, and prints its result for the plugin and for people."""

from contextlib import suppress

from memslope.attach.refusal import Obstacle
from memslope.attach.watch import CannotAttachError, Watched
from memslope.collectors.gpu.backend import GpuReader
from memslope.collectors.kernel.containers import ContainerIndex, PodContainer, find_pod_container
from memslope.collectors.kernel.procfs import Procfs
from memslope.collectors.platform import Platform
from memslope.console import Console
from memslope.kube.attach.messages import HTML, JSON, Request, Result
from memslope.model.findings import Findings
from memslope.model.issues import Reason, Severity, Source, SourceIssue
from memslope.model.samples import Resource
from memslope.reports.html_report import render_page
from memslope.reports.json_report import build_report, render_report
from memslope.reports.summary import summary_lines

_NO_DRIVER = "An ephemeral container has no GPU access, so GPU memory is what the job's framework counts."
_GPUS_UNSEEN = "The pod has GPUs, but no framework has told of their memory, so it was not watched."


class ContainerPlatform(Platform):
    """One container of the pod that this runs in. It offers all its processes, those of `kubectl exec` too."""

    is_pod = True

    def __init__(self, procfs: Procfs, request: Request) -> None:
        super().__init__(procfs)
        self._wanted, self._has_gpus = PodContainer(request.pod_uid, request.container), request.has_gpus
        self._index = ContainerIndex(procfs)
        self._ids: set[str | None] = set()

    def pids(self) -> dict[int, int]:
        containers = self._index.scan()
        # Once only, so that a container that is restarted counts as ended.
        self._ids = self._ids or {key for key, pids in containers.items() if self._is_wanted(pids)}
        return {pid: inode for key in self._ids for pid, inode in containers.get(key, {}).items()}

    def container_name(self, container_id: str, pid: int) -> str | None:
        return self._wanted.name

    def gpus(self) -> GpuReader:
        return self.gpu_backend.no_reader(Reason.OFF, _NO_DRIVER if self._has_gpus else "The pod asks for no GPU.")

    def _is_wanted(self, pids: dict[int, int]) -> bool:
        # A zombie has no mounts.
        for pid in pids:
            with suppress(OSError):
                return find_pod_container(self.procfs, pid) == self._wanted
        return False


def print_result(request: Request, watched: Watched) -> None:
    findings, console = _with_gpu_gap(watched.findings, request), Console(1)
    runs, summary = [(None, findings)], summary_lines(console, findings, watched.outcome)
    reports = {JSON: render_report(build_report(runs))} if JSON in request.formats else {}
    reports |= {HTML: render_page(runs, watched.outcome)} if HTML in request.formats else {}
    print(Result(summary, reports).encode(), flush=True)
    console.write(summary)


def print_refusal(error: CannotAttachError) -> None:
    obstacle = error.refusal.obstacle
    # The plugin itself knows how to go on where rights are lacking.
    text = str(error) if obstacle is Obstacle.STATE else error.problem
    print(Result(refusal=text, needs_user=error.refusal.owner, needs_ptrace=obstacle is Obstacle.RIGHTS).encode())
    print(f"memslope: {error.problem}", flush=True)


def _with_gpu_gap(findings: Findings, request: Request) -> Findings:
    if not request.has_gpus or any(finding.subject.resource is Resource.GPU for finding in findings.shown):
        return findings
    fix = "For a GPU leak outside PyTorch, JAX and TensorFlow, use `kubectl memslope POD --report`."
    return findings.with_issue(SourceIssue(Source.PROBE, Reason.GPU_UNJUDGED, Severity.LIMITED, _GPUS_UNSEEN, fix))
