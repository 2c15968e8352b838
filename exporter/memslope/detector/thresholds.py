"""Every tunable number of the detector. docs/detection.md defines the terms."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Thresholds:
    """The detector's settings. A share is a plain fraction, and a sustain is the length of `--sustain`."""

    # The size of a rise (window.py)
    min_rise_bytes: float = 3 * 2**20  # The smallest rise over a window that is growth
    min_rise_share: float = 0.005  # The same as a share of the level, for one sustain; scaled by sqrt(sustains)
    clean_drawdowns: float = 20.0  # A rise of this many drawdowns is clean
    clean_rise_share: float = 0.15  # Share of min_rise_share that a clean rise needs to be growth
    leak_rise_share: float = 0.5  # Share of min_rise_share that any rise needs to be a leak
    leaking_rise_share: float = 0.5  # Share of the minimum rise that keeps up a leak which has been called
    screen_bytes_share: float = 0.25  # Screening: a window must reach this share of min_rise_bytes,
    screen_reach_share: float = 0.5  # and this share of the minimum rise,
    screen_net_divisor: float = 3.0  # and gain the minimum rise divided by this, from first segment to last,
    screen_drawdowns: float = 2.0  # and, unless it is long, reach this many drawdowns

    # The form of a rise (window.py). Wandering often makes a small or brief rise, and seldom a large, long one.
    brief_sustains: float = 0.7  # A window of fewer sustains is brief
    long_sustains: float = 3.5  # A window of more sustains is long
    very_long_sustains: float = 30.0  # In a window of more sustains, a segment's gain is given some slack:
    slack_drawdowns: float = 0.5  # this many drawdowns
    large_rise_share: float = 0.08  # A rise of more than this share of the level is large
    min_gain_share: float = 0.25  # Share of the median segment's gain that counts as a gain
    min_last_gain_share: float = 0.5  # Share of its sixth of the minimum rise that the last segment must gain
    min_peak_gain_share: float = 0.5  # Share of the floors' median gain that the peaks must follow
    max_median_floor_loss: float = 0.25  # Median peak gains that the floors may lose in the median segment
    max_floor_loss: float = 3.0  # Median peak gains that the floors may lose in any one segment
    min_drawdowns: float = 5.0  # The minimum rise, in drawdowns
    min_drawdowns_if_large: float = 2.0  # The same, for a large rise in a long window
    min_noises: float = 24.0  # The minimum rise, in multiples of the fit's noise
    min_noises_if_large: float = 12.0  # The same, for a large rise
    min_noises_after_fall: float = 48.0  # The same, for a rise that has not yet beaten a single fall
    whole_cycle_drawdowns: float = 0.7  # A segment with a range of this many drawdowns holds a whole cycle
    cycle_straightness: float = 30.0  # The minimum rise under cycles, in multiples of the largest residual
    min_finish_share: float = 0.8  # Share of the first two segments' rate that a leak keeps in the last two
    bend_scale: float = 1.2  # Half windows between those two rates, which scales their difference to a bend

    # Drawdowns (history.py)
    similar_fall_share: float = 0.6  # A fall of this share of the drawdown is a repeat of it
    drawdown_memory_spans: float = 8.0  # A drawdown is remembered for this many spans of its ring,
    drawdown_memory_cycles: float = 3.0  # or this many times as long as its rise and fall took
    ramp_drawdowns: float = 3.0  # A rise of this many drawdowns before a fall is a ramp
    max_ramp_spans: float = 30.0  # The longest that such a ramp is taken to be, in spans of the ring
    settling_sustains: float = 0.5  # Falls in a series' first so many sustains are no drawdown

    # Calling a leak, and taking it back (episode.py, window_set.py, detector.py)
    start_up_sustains: float = 1.4  # A series of fewer sustains is starting up
    bend_max_age_share: float = 0.8  # A window's bend counts only if it covers less than this share of the series
    max_downward_bend: float = 0.07  # Share by which the rate may drop from a window's middle to its end
    recent_fall_share: float = 0.25  # Share of the rise by which the latest sample may lie below the floor
    aliasing_quantile: float = 2 / 3  # This quantile of the gains between samples is one sample's rise
    min_sample_rises: float = 1.5  # The minimum rise of a leak, in such rises of one sample
    expected_growth_margin: float = 1.02  # Factor on --expect-growth
    slowdown_ratio: float = 0.9  # Growth levels off if each segment's rate is under this share of the last one's
    take_back_ratio: float = 0.85  # The same share, for taking back a leak that has been called,
    take_back_min_share: float = 0.5  # which needs a window of at least this share of the leak's age,
    take_back_max_share: float = 1.2  # and at most this share
    slowdown_hold_spans: float = 0.7  # Levelling off blocks a leak for this many spans of its window
    slowdown_recheck_spans: float = 0.25  # After this many spans, the rate must have gone on dropping
    speed_up_ratio: float = 1.2  # Growth this many times as fast as that window's is not levelling off

    # The end of growth (episode.py, window_set.py, detector.py)
    timeout_pauses: float = 2.5  # Growth ends after this many of its longest pauses, or segments, without a high,
    timeout_noises: float = 10.0  # but not before its slope could have gained this many times the noise
    min_pace_share: float = 0.15  # Growth at less than this share of its former rate is a pause
    stale_fit_share: float = 0.25  # Share of a fit's age by which the series may lag behind it
    pause_memory_timeouts: float = 12.0  # A pause is remembered for one or two times this many timeouts
    resume_lifetimes: float = 2.0  # A leak that returns within this many times its former length has only paused
    gap_intervals: float = 3.0  # A time of more sampling intervals without a sample is a gap, not a pause
    old_leak_buckets: float = 96.0  # Once a leak is older than this many buckets of a ring,
    old_leak_stride: int = 4  # its windows are tested only once in this many buckets

    # A clear ramp that goes flat, and resumes (ramp.py, episode.py, window_set.py, detector.py)
    flat_seconds: float = 55.0  # A ramp is flat after this long without a new high,
    flat_sustains: float = 0.09  # or this many sustains,
    flat_waits: float = 2.0  # or this many of its longest waits for one: whichever is longest
    max_flat_sustains: float = 0.5  # If that comes to more sustains than this, it is no clear ramp
    wait_proof_share: float = 0.5  # A wait counts once this share of the growth that it missed has followed
    ramp_segments: float = 4.0  # The waits are known for at least this many segments of the followed window
    ramp_fall_share: float = 0.5  # A fall counts if it is this share of what the ramp gains in that time
    after_flat_share: float = 0.8  # Share of a window that must lie after a flat ramp's end
    max_pause_sustains: float = 6.0  # After a longer pause, growth must be found anew by the windows
    max_pause_share: float = 0.5  # The same, after a pause of more than this share of the ramp's length,
    resume_loss_share: float = 0.25  # or one in which this share of its gain was released
    resume_timeouts: float = 2.0  # A ramp resumes by rising for this many times as long as it takes to be flat,
    resume_pause_share: float = 0.25  # and for this share of its pause,
    resume_rate_ratio: float = 1.6  # at a rate within this factor of its former one

    # Two large steps (large_steps.py)
    min_step_bytes: float = 256 * 2**20  # The smallest large step
    min_step_share: float = 0.25  # The same as a share of the level below it
    step_gap_share: float = 0.6  # Share of a step that lies between the highs before it and the lows after it
    like_step_ratio: float = 1.5  # Steps are alike if their sizes are within this factor
    max_step_drift_share: float = 0.3  # Share of a step by which the level may move before the next
    min_tread_share: float = 0.4  # Share of the time between two steps that must have passed before the first
    overdue_periods: float = 1.5  # The next step is overdue after this many times the time between the last two
    step_error_share: float = 0.5  # The error of a slope that rests on one period, as a share of it

    # Rate and forecast (linear_fit.py, window_set.py, detector.py)
    slope_error_sigmas: float = 14.0  # Sigmas a span. Least squares needs 7 for 95%; this fit is picked from many
    max_sigma_mads: float = 2.0  # Cap on the residuals' sigma, in multiples of the MAD's estimate of it
    max_autocorrelation: float = 0.7  # Cap on the residuals' lag-1 autocorrelation coefficient
    min_slope_error_share: float = 0.002  # The smallest error, as a share of the slope
    rate_min_span_share: float = 0.8  # A window sets the rate only if it spans this share of the followed one,
    rate_min_pause_timeouts: float = 2.0  # and this many times the timeout that the pauses give,
    max_wait_share: float = 1 / 3  # unless it shows a ramp that has slowed, and never waited for this share of it
    runaway_ratio: float = 3.0  # A window this many times as steep as the followed growth shows a surge,
    runaway_min_segments: float = 2.0  # if it has risen by what that growth gains in this many segments
    runaway_sustains: float = 0.6  # It sets the rate after this many sustains. Until then it may be a spike,
    runaway_headroom_share: float = 0.5  # and sets the forecast only once it has taken this share of the headroom
    runaway_spikes: float = 1.25  # and risen by this many times the highest spike so far
    noisy_error_share: float = 0.005  # With an error above this share of the slope, both edges are fitted
    longer_window_ratio: float = 1.2  # A window this many times as long shows how the curve bent before
    max_bend_correction: float = 0.25  # Share of the slope by which a bend may correct it
    forecast_noises: float = 2.0  # Multiples of the noise by which the forecast's interval is widened
    stable_stride: int = 3  # The slope of a stable series is renewed once in this many buckets

    # Onset, spikes and steps (shape.py, detector.py)
    onset_noises: float = 4.0  # The series has left its line when it is this many times the noise away,
    onset_rise_share: float = 0.05  # plus this share of the rise since then
    large_fall_share: float = 0.5  # A fall of this share of the second largest is large
    steps_min_slope_share: float = 0.6  # Steps must add up to more than this share of the slope,
    steps_max_slope_share: float = 1.6  # and less than this share
    jump_share: float = 0.25  # A gain of this share of the largest is a jump
    max_jump_bucket_share: float = 0.6  # With jumps in a greater share of the buckets, the series is a ramp
    max_mean_tread_share: float = 0.05  # Share of a jump that the series may move between jumps, on average,
    max_tread_means: float = 3.0  # and this many times that in any one bucket
    min_step_intervals: float = 2.5  # Steps of fewer sampling intervals are likely the measurement's own rhythm
    steps_memory_periods: float = 8.0  # Steps are reported for this many periods after they were last seen

    # Finished runs (replay_buffer.py, start_up.py)
    min_run_sustains: float = 3.0  # The sustain is shortened so that a run lasts this many
    released_share: float = 0.5  # A leak was released if this share of its gain was given back
    max_teardown_share: float = 0.125  # Share of the run that its teardown may take
    teardown_level_samples: int = 5  # The median of this many samples is the level before the teardown
    teardown_level_share: float = 0.9  # A last sample under this share of that level is teardown,
    teardown_fall_share: float = 0.98  # as is one under this share of the sample before it
    final_level_sustains: float = 0.25  # A leak may be level for this many sustains at the end, as the job saves
    max_start_up_seconds: float = 600.0  # In a run no longer than this, growth that ends level was the start-up,
    exit_seconds: float = 1.5  # if the level outlasts an exit of this length
    min_level_share: float = 0.02  # by this share of the run,
    usual_start_up_seconds: float = 60.0  # and, as few start-ups take longer than this,
    long_level_share: float = 0.15  # by this share of the rest,
    level_waits: float = 1.5  # and lasts this many times the longest wait for a new high,
    start_up_stalls: int = 2  # leaving out this many waits;
    start_up_limit_share: float = 0.9  # and if it is under this share of the limit
    spike_window_share: float = 0.15  # Earlier highs are capped at those of the last window but one, of this share


DEFAULT_THRESHOLDS = Thresholds()
