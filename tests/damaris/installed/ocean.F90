! Every Fortran call, through the module or, with -DPLAIN, with no interface.
program ocean
  use, intrinsic :: iso_c_binding
  use mpi
#ifndef PLAIN
  use damaris
#endif
  implicit none
#ifdef PLAIN
  integer, parameter :: DAMARIS_UNDEFINED_VARIABLE = 16
  type(c_ptr), external :: damaris_alloc_f, damaris_alloc_block_f
#endif
  character(len=40) :: xml = 'ocean.xml', name = 'depth'
  integer :: ierr, is_client, clients, rank, nx, iteration, i, j, step
  integer(8) :: position(2)
  real(8) :: depth(0:4, 2)
  real(4), pointer :: salt(:)

  call MPI_Init(ierr)
  call damaris_initialize_f(xml, MPI_COMM_WORLD, ierr); call check
  call damaris_start_f(is_client, ierr); call check
  if (is_client == 1) then
    call damaris_client_comm_get_f(clients, ierr); call check
    call MPI_Comm_rank(clients, rank, ierr)
    call damaris_parameter_set_f('nx', 3, 4, ierr); call check
    call damaris_parameter_get_f('nx ', nx, 4, ierr); call check
    if (nx /= 3) error stop 'nx'
    position = [0, 3 * rank]
    call damaris_set_position_f(name, position, ierr); call check
    position(1) = 2
    call damaris_set_block_position_f(name, 1, position, ierr); call check

    do step = 0, 1
      call damaris_get_iteration_f(iteration, ierr); call check
      depth = -1
      forall (i=1:3, j=1:2) depth(i, j) = 100 * iteration + 10 * (j - 1) + 3 * rank + i - 1
      call damaris_write_f(name, depth, ierr); call check
      depth = depth + 20
      call damaris_write_block_f(name, 1, depth, ierr); call check
      call damaris_write_f('unknown', depth, ierr)
      if (ierr /= DAMARIS_UNDEFINED_VARIABLE) error stop 'unknown'

      call c_f_pointer(damaris_alloc_f('salt', ierr), salt, [2]); call check
      salt = [real(rank), real(step)]
      call c_f_pointer(damaris_alloc_block_f('salt', 1, ierr), salt, [2]); call check
      salt = [real(rank), real(step + 10)]
      if (step == 0) then
        call damaris_commit_f('salt', ierr); call check
        call damaris_commit_block_f('salt', 1, ierr); call check
        call damaris_clear_f('salt', ierr); call check
        call damaris_clear_block_f('salt', 1, ierr); call check
      end if
      call damaris_end_iteration_f(ierr); call check
    end do
    call damaris_commit_iteration_f('salt', 1, ierr); call check
    call damaris_commit_block_iteration_f('salt', 1, 1, ierr); call check
    call damaris_clear_iteration_f('salt', 1, ierr); call check
    call damaris_clear_block_iteration_f('salt', 1, 1, ierr); call check
    call damaris_signal_f('tide', ierr); call check
    call damaris_stop_f(ierr); call check
  end if
  call damaris_finalize_f(ierr); call check
  call MPI_Finalize(ierr)
contains
  subroutine check
    if (ierr /= 0) error stop 'a call failed'
  end subroutine
end program
