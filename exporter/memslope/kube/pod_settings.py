"""The settings with which a pod is watched: the agent's own, changed by the pod's annotations as they are now."""

from collections.abc import Mapping

from memslope.agent.settings import Settings
from memslope.kube.tuning import Tunable, Tuning, read_tuning
from memslope.logs import Log
from memslope.text import printable

_MAX_LOGGED_LENGTH = 256


class PodSettings:
    """Follows one pod's annotations, for its sidecar or the node agent. Each change and bad value is logged once."""

    def __init__(self, defaults: Settings, tunable: Tunable, log: Log) -> None:
        self.current = self._defaults = defaults
        self._tunable, self._log = tunable, log
        self._annotations: Mapping[str, str] | None = None
        self._tuning = Tuning({}, {}, [])

    def update(self, annotations: Mapping[str, str]) -> Settings:
        """Take the pod's annotations, and return the settings that hold with them."""
        if annotations == self._annotations:
            return self.current
        before, tuning = self._tuning, read_tuning(annotations, self._tunable)
        for warning in tuning.warnings:
            if warning not in before.warnings:
                self._log.warning("%s", printable(warning[:_MAX_LOGGED_LENGTH]))
        if self._annotations is not None and tuning.values != before.values:
            stated = ", ".join(f"{option}={text}" for option, text in tuning.texts.items()) or "no option"
            self._log.info("the pod's annotations now set %s", printable(stated[:_MAX_LOGGED_LENGTH]))
        self._annotations, self._tuning = annotations, tuning
        self.current = _with_options(self._defaults, tuning)
        return self.current


def _with_options(settings: Settings, tuning: Tuning) -> Settings:
    """Each option is the field of that name, in Settings or in its `sampling`."""
    fields = {option.replace("-", "_"): value for option, value in tuning.values.items()}
    own = {name: fields.pop(name) for name in Settings._fields if name in fields}
    return settings._replace(sampling=settings.sampling._replace(**fields), **own)
