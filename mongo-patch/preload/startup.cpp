// The module's way in: it runs after the server's static constructors and just before its main().
//
// It says one line on standard error. If it cannot vouch for the build, that line says why, and the
// server starts without the operators. With BSONHASH_CHECK_ONLY set, it exits after the line.
#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdio>

#include "donor.h"
#include "old_glibc.h"
#include "operators.h"
#include "rehearsal.h"
#include "self_test.h"
#include "stored_definitions.h"

#define EXPORTED extern "C" __attribute__((visibility("default")))

// Lets each of several preloaded copies tell whether it is the last, which alone acts.
EXPORTED const char bsonhash_module_version[] = BSONHASH_VERSION;

namespace bsonhash {
namespace {

using Main = int (*)(int, char**, char**);
Main serverMain;

struct Identity {
    bool isMongod;
    std::string version;

    std::string series() const {
        return version.substr(0, version.find('.', version.find('.') + 1));
    }
    std::string name() const {
        return (isMongod ? "mongod " : "mongos ") + version;
    }
};

// The server learns its own version only inside main(), so a rehearsal asks it.
Identity identify(char* program) {
    const std::string output = "\n" + rehearse([&] {
                                   char option[] = "--version";
                                   char* arguments[] = {program, option, nullptr};
                                   serverMain(2, arguments, environ);
                               });
    for (const bool isMongod : {true, false}) {
        const std::string lead = isMongod ? "\ndb version v" : "\nmongos version v";
        if (const size_t found = output.find(lead); found != std::string::npos) {
            const size_t start = found + lead.size();
            return {isMongod, output.substr(start, output.find('\n', start) - start)};
        }
    }
    throw Refusal{"this program's --version does not name a mongod or mongos"};
}

// No check can show that a build's optimiser leaves the donor alone: only the test suite does.
void refuseUntestedSeries(const Identity& identity) {
#if !defined(__x86_64__)
    throw Refusal{"the module is tested on x86-64 only"};
#endif
    const auto tested = {"4.2", "5.0", "6.0", "7.0", "8.0", "8.3"};
    const std::string series = identity.series();
    const char* allowed = std::getenv("BSONHASH_ALLOW_SERIES");
    if (std::find(tested.begin(), tested.end(), series) == tested.end() &&
        !(allowed && series == allowed)) {
        throw Refusal{identity.name() + " is of an untested series; to try it, set " +
                      "BSONHASH_ALLOW_SERIES=" + series +
                      " and confirm with `bsonhash doctor URI`"};
    }
}

std::string load(char* program) {
    // Registering an operator twice would abort the server.
    if (findSymbol({"bsonhash_operator_parse"})) {
        return "this build has $bsonHash linked in, so the module stays out";
    }
    const Identity identity = identify(program);
    refuseUntestedSeries(identity);
    bindServer();
    inspectDonor();
    bindStoredDefinitionGuard(identity.isMongod);
    runSelfTest();
    registerOperators();
    return identity.name() + " gets $bsonHash " BSONHASH_VERSION ", on the " +
           bsonhash_kernel_name(0) + " kernel";
}

// A reader of standard error that has gone must not end the server.
void say(const char* verdict, const std::string& text) {
    struct sigaction inherited{};
    struct sigaction ignore{};
    ignore.sa_handler = SIG_IGN;
    sigaction(SIGPIPE, &ignore, &inherited);
    dprintf(STDERR_FILENO, "bsonhash: %s: %s\n", verdict, text.c_str());
    sigaction(SIGPIPE, &inherited, nullptr);
}

int mainWithOperators(int argc, char** argv, char** environment) {
    bool isReady = false;
    try {
        say("ready", load(argv[0]));
        isReady = true;
    } catch (const Refusal& refusal) {
        say("not loaded", refusal.reason);
    }
    if (std::getenv("BSONHASH_CHECK_ONLY")) {
        _exit(isReady ? EXIT_SUCCESS : EXIT_FAILURE);
    }
    return serverMain(argc, argv, environment);
}

// A server that exports nothing is still told apart by its name, so that it gets its line.
bool isServer() {
    const std::string name = program_invocation_short_name;
    return name == "mongod" || name == "mongos" ||
           findSymbol({"_ZTVN5mongo19DocumentSourceGroupE"});
}

bool isLastCopy() {
    return !dlsym(RTLD_NEXT, "bsonhash_module_version");
}

}  // namespace
}  // namespace bsonhash

// Every other program passes straight through, so wrappers such as numactl and shell scripts work.
// NOLINTNEXTLINE(bugprone-reserved-identifier): replacing this function is the point.
EXPORTED int __libc_start_main(bsonhash::Main main,
                               int argc,
                               char** argv,
                               void* init,
                               void* fini,
                               void* loaderFini,
                               void* stackEnd) {
    using namespace bsonhash;
    const auto next =
        reinterpret_cast<decltype(&__libc_start_main)>(dlsym(RTLD_NEXT, "__libc_start_main"));
    serverMain = main;
    const Main chosen = isServer() && isLastCopy() ? mainWithOperators : main;
    return next(chosen, argc, argv, init, fini, loaderFini, stackEnd);
}
