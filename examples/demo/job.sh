#!/bin/sh
# Two trainers side by side. Which of them leaks? usage: job.sh [PYTHON]
here=$(dirname "$0")
"${1:-python3}" "$here/train_healthy.py" &
"${1:-python3}" "$here/train_leaky.py"
wait
