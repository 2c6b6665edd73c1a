#include "rehearsal.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>

#include "symbols.h"

namespace bsonhash {
namespace {

[[noreturn]] void runInChild(const std::function<void()>& action, int output) noexcept {
    prctl(PR_SET_DUMPABLE, 0);
    dup2(output, STDOUT_FILENO);
    close(STDERR_FILENO);
    action();
    std::fflush(stdout);
    _exit(0);
}

// Stops at the end of the output, or when the child stalls or will not stop writing.
std::string readOutput(int input) {
    constexpr int kPatienceMilliseconds = 30'000;
    constexpr size_t kMostOutput = 1 << 16;
    std::string output;
    pollfd readable{input, POLLIN, 0};
    while (output.size() < kMostOutput &&
           TEMP_FAILURE_RETRY(poll(&readable, 1, kPatienceMilliseconds)) > 0) {
        char buffer[512];
        const ssize_t count = TEMP_FAILURE_RETRY(read(input, buffer, sizeof buffer));
        if (count <= 0) {
            break;
        }
        output.append(buffer, count);
    }
    return output;
}

}  // namespace

std::string rehearse(const std::function<void()>& action) {
    const auto cannot = [](const char* what, int error) {
        return Refusal{std::string("its start-up checks cannot ") + what + std::strerror(error)};
    };
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0) {
        throw cannot("make a pipe: ", errno);
    }
    // If SIGCHLD were ignored, the child's id could be reused before we are done with it.
    struct sigaction inherited{};
    const struct sigaction standard{};
    sigaction(SIGCHLD, &standard, &inherited);
    const pid_t child = fork();
    const int forkError = errno;
    if (child == 0) {
        runInChild(action, ends[1]);
    }
    close(ends[1]);
    std::string output;
    if (child > 0) {
        output = readOutput(ends[0]);
        kill(child, SIGKILL);
        TEMP_FAILURE_RETRY(waitpid(child, nullptr, 0));
    }
    close(ends[0]);
    sigaction(SIGCHLD, &inherited, nullptr);
    if (child < 0) {
        throw cannot("fork: ", forkError);
    }
    return output;
}

}  // namespace bsonhash
