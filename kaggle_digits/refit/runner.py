"""Trains refits on workers, and adds them to the cache."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from kaggle_digits.errors import RunError
from kaggle_digits.execution.context import Context
from kaggle_digits.execution.costs import DataSizes, compute_makespan
from kaggle_digits.execution.fold_weights import FoldWeightCache
from kaggle_digits.execution.job import Completed, Job, JobResult
from kaggle_digits.execution.pool import create_local_pool
from kaggle_digits.execution.scheduler import Scheduler
from kaggle_digits.execution.worker import TaskFailedError
from kaggle_digits.progress import Progress, ProgressCallback
from kaggle_digits.refit.cache import MODEL_DIRECTORY, RefitCache, ThreadCounts
from kaggle_digits.refit.plan import Refit
from kaggle_digits.storage import make_staging_directory
from kaggle_digits.threads import count_cores

type RefitResult = JobResult | TaskFailedError


class RefitRunner:
    """It keeps no state: the cache knows what is ready, and the caller what it has started."""

    def __init__(self, context: Context, cache: RefitCache) -> None:
        self.context, self.cache = context, cache
        self._sizes = DataSizes.from_dataset(context.dataset)
        self._weights = FoldWeightCache(context)

    def list_missing(self, refits: list[Refit]) -> list[Refit]:
        return [refit for refit in refits if not self.cache.is_ready(refit)]

    def estimate_seconds(self, refits: list[Refit]) -> float:
        """Estimate how long `run_refits` would take."""
        return compute_makespan(map(self._estimate_refit, self.list_missing(refits)), count_cores())

    def run_refits(self, refits: list[Refit]) -> None:
        """Train those that are not ready, longest first. Raises RunError if any fails."""
        if not (
            pending := sorted(self.list_missing(refits), key=self._estimate_refit, reverse=True)
        ):
            return
        failures: dict[str, str] = {}  # one for each trial

        def record_failure(refit: Refit, result: RefitResult) -> None:
            if isinstance(result, TaskFailedError):
                failures[refit.trial.id] = f"The {refit.name} failed: {result}"

        self.context.listener.stage("refit", len(pending), None)
        pool = create_local_pool(self.context, any(map(_uses_gpu, pending)), len(pending))
        with Scheduler(self.context, pool) as scheduler:
            while pending:
                scheduler.wait_for_slot(set(map(_uses_gpu, pending)))
                has_slot = [scheduler.has_slot(_uses_gpu(refit)) for refit in pending]
                refit = pending.pop(has_slot.index(True))
                self.start_refit(scheduler, refit, partial(record_failure, refit))
            scheduler.wait_for_all()
        if failures:
            raise RunError("\n".join(failures.values()))

    def start_refit(
        self, scheduler: Scheduler, refit: Refit, on_result: Callable[[RefitResult], None]
    ) -> None:
        """`on_result` is not called for a refit that is still running when the scheduler exits."""

        def finish_refit(result: RefitResult) -> None:
            on_result(result)
            self.context.listener.finished(refit.name, None)

        self.context.listener.working(refit.name, Progress())
        train = partial(self._train_refit, scheduler, refit)
        scheduler.start_work(_uses_gpu(refit), train, finish_refit)

    def _estimate_refit(self, refit: Refit) -> float:
        job = refit.build_job(self._sizes.fold_count)
        has_weights = job.warm_start and self._weights.has_weights(job.config, job.warm_start.fold)
        return refit.estimate_seconds(self._sizes, bool(has_weights))

    def _train_refit(self, scheduler: Scheduler, refit: Refit) -> RefitResult:
        report = partial(self.context.listener.working, refit.name)
        try:
            job, fold_threads = self._prepare_job(scheduler, refit, report)
            with make_staging_directory(self.cache.directory) as staging_directory:
                (model_directory := staging_directory / MODEL_DIRECTORY).mkdir()
                result = scheduler.run_job(replace(job, output_directory=model_directory), report)
                if isinstance(result, Completed):
                    refit_threads = result.record.thread_count
                    counts = ThreadCounts(fold_threads or refit_threads, refit_threads)
                    self.cache.add_refit(refit, staging_directory, result, counts)
                return result
        except TaskFailedError as error:
            return error

    def _prepare_job(
        self, scheduler: Scheduler, refit: Refit, report: ProgressCallback
    ) -> tuple[Job, int]:
        """Return the job with its fold's weights, and the thread count that trained those.

        Without weights that count is 0, and the job trains the fold first.
        """
        job = refit.build_job(self._sizes.fold_count)
        required = self.cache.get_required_thread_counts(refit)
        job = replace(job, thread_count=required.refit) if required else job
        if not (warm_start := job.warm_start):
            return job, 0
        weights, thread_count = self._weights.load_weights(job.config, warm_start.fold)
        if required and required.fold != thread_count:
            weights, thread_count = None, 0
            if required.fold != required.refit:  # so the fold needs a worker of its own
                fold_job = Job(job.config, warm_start.fold, thread_count=required.fold)
                if isinstance(result := scheduler.run_job(fold_job, report), Completed):
                    weights, thread_count = result.weights, required.fold
        return replace(job, warm_start=warm_start._replace(weights=weights)), thread_count


def _uses_gpu(refit: Refit) -> bool:
    return refit.trial.config.model.uses_gpu
