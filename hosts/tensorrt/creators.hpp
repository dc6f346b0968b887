// Makes the adapter's objects for any library. The entry points call these for their own file.
#pragma once

#include "operator.hpp"

namespace nvinfer2::safe::consistency {
class IPluginChecker;
}  // namespace nvinfer2::safe::consistency

namespace opweld::tensorrt {

// The caller owns each result.
nv::IPluginCreatorInterface* make_creator(const Operator& source);
nv::IPluginCreatorInterface* make_safe_creator(const Operator& source);
nvinfer2::safe::consistency::IPluginChecker* make_checker(const Operator& source);

}  // namespace opweld::tensorrt
